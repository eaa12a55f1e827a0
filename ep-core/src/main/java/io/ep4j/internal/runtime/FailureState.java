package io.ep4j.internal.runtime;

import io.ep4j.Fault;
import io.ep4j.GroupFailedException;
import io.ep4j.internal.concurrent.WaitHook;
import io.ep4j.internal.fault.FaultDescription;
import io.ep4j.internal.fault.FaultReport;
import io.ep4j.internal.fault.LocalFailure;
import io.ep4j.internal.fault.ShortWaits;
import io.ep4j.internal.fault.Stall;
import io.ep4j.internal.fault.WatchedRank;
import io.ep4j.internal.monitor.Monitor;
import io.ep4j.spi.Device;
import io.ep4j.spi.Network;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Holds whether a rank's group has ended, and the first reason why. Ending the group aborts the kernels' waits on every
 * call queue. This is also the rank as its watchdog sees it. Thread-safe.
 */
public final class FailureState implements WatchedRank {
    /** How long aborted kernels get to record the other ranks that they were still waiting for. */
    private static final Duration ABORT_GRACE = Duration.ofMillis(20);

    /** How long a caller whose kernel has given up waits for the watchdog to find the culprit. */
    private static final Duration FAULT_REPORT_TIMEOUT = Duration.ofSeconds(5);

    private record EndReason(
            String message,
            @Nullable Throwable cause,
            @Nullable Fault fault) {}

    private final Monitor monitor;
    private final int rank;
    private final Plan plan;
    private final Device device;
    private final Timeouts timeouts;

    /** Reading a status needs this object's lock or {@link #deviceReadLock}. {@link #detach} takes both. */
    private final List<KernelStatus> statuses = new CopyOnWriteArrayList<>();

    /** Is held instead of this object's lock for reads that may wait for the device. */
    private final Object deviceReadLock = new Object();

    private final Map<Integer, String> lostLinks = new ConcurrentHashMap<>();
    private final Map<Integer, Throwable> linkErrors = new ConcurrentHashMap<>();
    private volatile @Nullable Network network;
    private volatile @Nullable String deviceError;
    private volatile boolean closing;
    private volatile boolean ended;
    private volatile boolean thrown;
    private @Nullable EndReason reason;

    public FailureState(Monitor monitor, int rank, Plan plan, Device device, Timeouts timeouts) {
        this.device = device;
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

    synchronized void attach(KernelStatus status) {
        statuses.add(status);
        status.setTimeout(timeouts.kernel());
    }

    /**
     * Stops reading the call queues' memory, which is about to be freed, and marks the rank as closing. It must be
     * called before the network is closed, so that peers do not take the end of their links for a fault.
     */
    public void detach() {
        synchronized (deviceReadLock) {
            synchronized (this) {
                statuses.clear();
                closing = true;
                unblockClose();
            }
        }
    }

    /** Once the group has ended, a network that is closing must not wait to deliver its puts. */
    private void unblockClose() {
        if (closing && ended) {
            IntStream.range(0, plan.ranks()).forEach(this::abandonPuts);
        }
    }

    @Override
    public boolean isClosing() {
        return closing;
    }

    @Override
    public Duration timeout() {
        return timeouts.call();
    }

    public synchronized void setTimeout(Duration timeout) {
        timeouts.set(timeout);
        statuses.forEach(status -> status.setTimeout(timeouts.kernel()));
    }

    /** Records the network's report of a lost link. The watchdog decides whether it is a fault. */
    public void linkLost(int peer, String cause, @Nullable Throwable error) {
        if (error != null) {
            linkErrors.putIfAbsent(peer, error);
        }
        lostLinks.putIfAbsent(peer, cause);
    }

    @Override
    public Map<Integer, String> lostLinks() {
        return lostLinks;
    }

    @Override
    public synchronized List<Stall> stalls() {
        List<Stall> stalls = new ArrayList<>(0);
        for (KernelStatus status : statuses) {
            Stall stall = status.currentWait(this);
            if (stall != null) {
                stalls.add(stall);
            }
        }
        return stalls;
    }

    @Override
    public List<Long> callCounts() {
        synchronized (deviceReadLock) {
            return statuses.stream().map(KernelStatus::announcedCalls).toList();
        }
    }

    @Override
    public List<Integer> peersWithPendingPuts() {
        Network links = network;
        List<Integer> peers = new ArrayList<>();
        for (int peer = 0; links != null && peer < plan.ranks(); peer++) {
            Network.LinkCounters counters = links.counters(peer);
            if (counters != null && counters.queueDepth() > 0) {
                peers.add(peer);
            }
        }
        return peers;
    }

    @Override
    public void abandonPuts(int peer) {
        Network links = network;
        if (links != null) {
            links.abandon(peer);
        }
    }

    @Override
    public synchronized @Nullable LocalFailure localFailure() {
        String error = deviceError;
        LocalFailure failure = error == null ? null : new LocalFailure.DeviceFailed(error);
        for (int i = 0; i < statuses.size() && failure == null; i++) {
            failure = statuses.get(i).localFault();
        }
        return failure;
    }

    /** Asks whether the device has failed. If it has, the watchdog ends the group on every rank. */
    public Optional<String> deviceFailure() {
        if (deviceError == null) {
            device.failure().ifPresent(error -> deviceError = error);
        }
        return Optional.ofNullable(deviceError);
    }

    /** Returns whether the device has failed, and if so waits until the group has ended. */
    boolean endIfDeviceFailed() {
        Optional<String> error = deviceFailure();
        error.ifPresent(text -> awaitFaultReport("its device has failed (" + text + "); end this process"));
        return error.isPresent();
    }

    /** Returns what to throw for an error from the device: the group's fault if the device has failed for good. */
    public RuntimeException explain(RuntimeException error) {
        if (!endIfDeviceFailed()) {
            return error;
        }
        GroupFailedException failed = newException();
        failed.addSuppressed(error);
        return failed;
    }

    /** Runs an action that uses the device, off the hot path, and throws what {@link #explain} makes of its error. */
    public void useDevice(Runnable action) {
        try {
            action.run();
        } catch (RuntimeException e) {
            throw explain(e);
        }
    }

    @Override
    public synchronized void end(String message, @Nullable Throwable cause) {
        if (abortKernels()) {
            setReason(new EndReason(message, cause, null));
        }
    }

    /** Ends the group because it is being closed while a call is in progress. */
    public void endByClose() {
        end("rank " + rank + ": another thread closed the group during this call", null);
    }

    @Override
    public synchronized void end(FaultReport report) {
        if (abortKernels()) {
            if (!stalls().isEmpty()) {
                ShortWaits.pause(ABORT_GRACE);
            }
            FaultDescription fault = new FaultDescription(rank, plan, report, stalls(), timeout());
            Optional<Throwable> cause = report.culpritRanks().stream()
                    .map(linkErrors::get)
                    .filter(Objects::nonNull)
                    .findFirst();
            setReason(new EndReason(fault.toString(), cause.orElse(null), fault));
        }
    }

    /**
     * Returns false if the group had ended already. The flag is set first, so that an aborted call cannot look
     * complete.
     */
    private boolean abortKernels() {
        if (ended) {
            return false;
        }
        ended = true;
        statuses.forEach(KernelStatus::abort);
        unblockClose();
        return true;
    }

    private void setReason(EndReason first) {
        reason = first;
        notifyAll();
        monitor.failed(first.message());
    }

    /** Waits for the watchdog to end the group after a local failure. If it is late, this ends it with the problem. */
    public void awaitFaultReport(String problem) {
        long deadline = System.nanoTime() + FAULT_REPORT_TIMEOUT.toNanos();
        try {
            while (!ended && deadline - System.nanoTime() > 0) {
                WaitHook.run();
                synchronized (this) {
                    if (!ended) {
                        TimeUnit.NANOSECONDS.timedWait(this, WaitHook.INTERVAL_NANOS);
                    }
                }
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        end("rank " + rank + ": " + problem, null);
    }

    @Override
    public boolean hasEnded() {
        return ended;
    }

    @Override
    public synchronized String localEndReason() {
        return reason == null || reason.fault() != null ? "" : reason.message();
    }

    /** Returns whether the reason has been thrown to the application. */
    public boolean wasThrown() {
        return thrown;
    }

    public void throwIfEnded() {
        if (ended) {
            throw newException();
        }
    }

    private synchronized GroupFailedException newException() {
        thrown = true;
        return reason == null
                ? new GroupFailedException("rank " + rank + ": the group has ended")
                : new GroupFailedException(reason.message(), reason.cause(), reason.fault());
    }
}
