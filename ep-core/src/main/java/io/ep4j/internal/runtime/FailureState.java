package io.ep4j.internal.runtime;

import io.ep4j.Fault;
import io.ep4j.GroupFailedException;
import io.ep4j.internal.fault.FaultDescription;
import io.ep4j.internal.fault.FaultReport;
import io.ep4j.internal.fault.LocalFailure;
import io.ep4j.internal.fault.ShortWaits;
import io.ep4j.internal.fault.Stall;
import io.ep4j.internal.fault.WatchedRank;
import io.ep4j.internal.monitor.Monitor;
import io.ep4j.spi.Network;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Whether a rank's group has ended, and the first reason. Ending it ends the waits on all lanes. Thread-safe. */
public final class FailureState implements WatchedRank {
    /** How long aborted kernels get to say whom else they had not heard from. */
    private static final Duration LAST_WORDS = Duration.ofMillis(20);

    /** How long a caller whose kernel has given up waits for the sentry to say who is to blame. */
    private static final Duration VERDICT_PATIENCE = Duration.ofSeconds(5);

    private record End(
            String message,
            @Nullable Throwable cause,
            @Nullable Fault fault) {}

    private final Monitor monitor;
    private final int rank;
    private final Plan plan;
    private final Timeouts timeouts;

    /** They may be read under this object's lock, or under {@link #counting}; {@link #detach} takes both. */
    private final List<KernelStatus> mailboxes = new CopyOnWriteArrayList<>();

    private final Object counting = new Object();
    private volatile @Nullable Network network;
    private volatile boolean ended;
    private volatile boolean thrown;
    private @Nullable End end;
    private LocalFailure.@Nullable LinkLost lostLink;
    private @Nullable Throwable linkError;

    public FailureState(Monitor monitor, int rank, Plan plan, Timeouts timeouts) {
        this.monitor = monitor;
        this.rank = rank;
        this.plan = plan;
        this.timeouts = timeouts;
    }

    public Monitor monitor() {
        return monitor;
    }

    public void attach(Network opened) {
        network = opened;
    }

    synchronized void attach(KernelStatus kernelStatus) {
        mailboxes.add(kernelStatus);
        kernelStatus.setTimeout(timeouts.kernel());
    }

    /** Lets go of the lanes' memory, which is about to be freed. */
    public void detach() {
        synchronized (counting) {
            synchronized (this) {
                mailboxes.clear();
            }
        }
    }

    @Override
    public Duration timeout() {
        return timeouts.call();
    }

    public synchronized void setTimeout(Duration timeout) {
        timeouts.set(timeout);
        mailboxes.forEach(kernelStatus -> kernelStatus.setTimeout(timeouts.kernel()));
    }

    /** Takes the network's report, for the sentry to explain. */
    public synchronized void linkLost(int peer, String cause, @Nullable Throwable error) {
        if (lostLink == null) {
            lostLink = new LocalFailure.LinkLost(peer, cause);
            linkError = error;
        }
    }

    @Override
    public synchronized List<Stall> stalls() {
        List<Stall> stalls = new ArrayList<>(0);
        for (KernelStatus kernelStatus : mailboxes) {
            Stall stall = kernelStatus.currentWait(this);
            if (stall != null) {
                stalls.add(stall);
            }
        }
        return stalls;
    }

    @Override
    public List<Long> callCounts() {
        synchronized (counting) {
            return mailboxes.stream().map(KernelStatus::announcedCalls).toList();
        }
    }

    @Override
    public List<Integer> peersWithPendingPuts() {
        Network links = network;
        return IntStream.range(0, links == null ? 0 : plan.ranks())
                .filter(peer -> {
                    Network.LinkCounters counters = links == null ? null : links.counters(peer);
                    return counters != null && counters.queueDepth() > 0;
                })
                .boxed()
                .toList();
    }

    @Override
    public synchronized @Nullable LocalFailure localFailure() {
        LocalFailure localFailure = lostLink;
        for (int i = 0; i < mailboxes.size() && localFailure == null; i++) {
            localFailure = mailboxes.get(i).localFault();
        }
        return localFailure;
    }

    /** Ends the group for a reason of this rank's own, unless it has ended already. */
    public synchronized void end(String message, @Nullable Throwable cause) {
        if (abort()) {
            seal(new End(message, cause, null));
        }
    }

    @Override
    public synchronized void end(FaultReport faultReport) {
        if (abort()) {
            if (!stalls().isEmpty()) {
                ShortWaits.pause(LAST_WORDS);
            }
            FaultDescription fault = new FaultDescription(rank, plan, faultReport, stalls(), timeout());
            seal(new End(fault.toString(), linkError, fault));
        }
    }

    /** The flag is set first, so no call that an abort has cut short can return as if it were whole. */
    private boolean abort() {
        if (ended) {
            return false;
        }
        ended = true;
        mailboxes.forEach(KernelStatus::abort);
        return true;
    }

    private void seal(End reason) {
        end = reason;
        notifyAll();
        monitor.failed(reason.message());
    }

    /** Returns once the group has ended, which it must, since a kernel has given up. */
    synchronized void awaitFaultReport(String place) {
        long deadline = System.nanoTime() + VERDICT_PATIENCE.toNanos();
        try {
            while (!ended && deadline - System.nanoTime() > 0) {
                TimeUnit.NANOSECONDS.timedWait(this, deadline - System.nanoTime());
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        end(
                "rank " + rank + ": a call on " + place + " has failed, and who is to blame was not found in time;"
                        + " see the other ranks' logs",
                null);
    }

    @Override
    public boolean hasEnded() {
        return ended;
    }

    @Override
    public synchronized String localEndReason() {
        return end == null || end.fault() != null ? "" : end.message();
    }

    /** Returns whether the caller has been thrown the reason. */
    public boolean wasThrown() {
        return thrown;
    }

    public void throwIfEnded() {
        if (ended) {
            throw failure();
        }
    }

    private synchronized GroupFailedException failure() {
        thrown = true;
        return end == null
                ? new GroupFailedException("rank " + rank + ": the group has ended")
                : new GroupFailedException(end.message(), end.cause(), end.fault());
    }
}
