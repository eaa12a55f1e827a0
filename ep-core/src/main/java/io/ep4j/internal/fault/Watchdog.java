package io.ep4j.internal.fault;

import com.typesafe.config.Config;
import io.ep4j.Fault;
import io.ep4j.SetupException;
import io.ep4j.internal.concurrent.RunningTime;
import io.ep4j.internal.concurrent.Threads;
import io.ep4j.internal.fault.ControlMessages.Departure;
import io.ep4j.internal.fault.ControlMessages.Notification;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlMessages.StatusRequest;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.fault.FaultReport.Observation;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Watches one rank from a thread of its own, so that a fault is found even while the application is inside a kernel or
 * a graph. It also replies to the other ranks' watchdogs. It outlives the rank's memory, because a shrink needs it
 * after the old group is freed. Thread-safe.
 */
public final class Watchdog implements AutoCloseable {
    private static final Duration CHECK_INTERVAL = Duration.ofMillis(50);

    /** A reply waits only this long for the call counts, so that a slow device does not make its rank look stopped. */
    private static final Duration CALL_COUNTS_TIMEOUT = Duration.ofMillis(200);

    /** The timeouts of the requests to a neighbour whose connection has ended. A large process takes long to die. */
    private static final List<Duration> PROBE_TIMEOUTS = List.of(Duration.ofSeconds(1), Duration.ofSeconds(5));

    static final String PROCESS_ID = Handshake.newSecret();

    /** What each rank contributes at set-up. Rank 0's token identifies the group. */
    record Identity(String process, String token) {}

    private final int rank;
    private final int ranks;
    private final WatchedRank watched;
    private final ControlPlane controlPlane;
    private final FaultBroadcast broadcast;
    private final FaultDetector detector;
    private final ShrinkProtocol shrinkProtocol;
    private final Thread thread;
    private final AtomicBoolean closed = new AtomicBoolean();

    /**
     * Whether an unreachable neighbour is a fault even if no call waits. That holds where the links run on transports.
     * A backend with a fabric of its own keeps working through an outage of the TCP network.
     */
    private final boolean failsWhenUnreachable;

    /** The rendezvous on which the rank is waiting, if any. */
    private volatile @Nullable Rendezvous awaited;

    private CompletableFuture<List<Long>> callCounts = CompletableFuture.completedFuture(List.of());

    private Watchdog(Rendezvous rendezvous, Plan plan, Config config, WatchedRank watched) {
        rank = rendezvous.rank();
        ranks = rendezvous.ranks();
        this.watched = watched;
        failsWhenUnreachable = plan.islands().size() > 1 && !plan.network().equals(plan.networkBackend());
        Identity own = new Identity(PROCESS_ID, rank == 0 ? Handshake.newSecret() : "");
        List<Identity> identities = RecordCodec.allGather(rendezvous, Identity.class, own);
        String token = identities.get(0).token();
        controlPlane = identities.stream()
                        .allMatch(identity -> identity.process().equals(PROCESS_ID))
                ? new InProcessControlPlane(token, rank, ranks, new MessageReceiver())
                : TcpControlPlane.open(rendezvous, plan, config, token, failsWhenUnreachable, new MessageReceiver());
        broadcast = new FaultBroadcast(watched::end, controlPlane::notifyNeighbours);
        detector = new FaultDetector(rank, plan, watched, controlPlane, broadcast, this::isOver);
        shrinkProtocol =
                new ShrinkProtocol(rank, ranks, controlPlane, broadcast, config.getDuration("rendezvous.timeout"));
        thread = Threads.factory("watchdog-" + rank).newThread(this::watch);
    }

    /** Starts a rank's watchdog. Every rank must call it, and if it fails on one rank it fails on all. */
    public static Watchdog open(Rendezvous rendezvous, Plan plan, Config config, WatchedRank watched) {
        Watchdog watchdog = new Watchdog(rendezvous, plan, config, watched);
        try {
            rendezvous.runOnAll("connect to its neighbours", watchdog.controlPlane::connect);
            // A rank may have died after its own part of that step, but before its neighbours had connected to it.
            // Nothing would report that death, so this all-gather makes the open fail.
            rendezvous.allGather(new byte[0]);
            watchdog.thread.start();
            return watchdog;
        } catch (RuntimeException | Error e) {
            watchdog.close();
            throw e;
        }
    }

    /** Returns the executor for a rank's blocking tasks on the control plane. */
    static Executor threads(int rank) {
        return Threads.perTask("watchdog-" + rank);
    }

    private boolean isOver() {
        return closed.get() || watched.hasEnded() || broadcast.report() != null;
    }

    private void watch() {
        try {
            while (!isOver()) {
                // The clock notices a suspension only while it is being read.
                long next = RunningTime.nanoTime() + CHECK_INTERVAL.toNanos();
                detector.check();
                LockSupport.parkNanos(next - RunningTime.nanoTime());
            }
        } catch (RuntimeException | Error e) {
            // Nothing else would end the kernels' waits.
            watched.end("rank " + rank + ": its watchdog has failed: " + Format.messageOf(e), e);
        }
        if (!closed.get() && !watched.localEndReason().isEmpty()) {
            broadcast.sendDeparture(ownDeparture(List.of()));
        }
        endRendezvousWait();
    }

    /**
     * Runs all-gathers for which all ranks have arrived. A rank that stops answering meanwhile is a fault, as it is in a
     * call. If the group ends, this closes the rendezvous, so that the all-gathers fail.
     */
    public <T> T watchAllGathers(Rendezvous rendezvous, Supplier<T> allGathers) {
        awaited = rendezvous;
        detector.setWaitingOnRendezvous(true);
        try {
            if (isOver()) {
                endRendezvousWait();
            }
            return allGathers.get();
        } finally {
            detector.setWaitingOnRendezvous(false);
            awaited = null;
        }
    }

    /** Says that the group's rendezvous has failed. An all-gather needs every rank, so any departure is now a fault. */
    public void onRendezvousFailed() {
        detector.onRendezvousFailed();
    }

    private void endRendezvousWait() {
        Rendezvous rendezvous = awaited;
        if (rendezvous != null) {
            rendezvous.close();
        }
    }

    /**
     * Ends the group on every rank, unless it has ended, and makes the others wait for this rank to {@link #shrink}.
     *
     * @param candidates the ranks that may take part, ascending
     */
    public void beginShrink(List<Integer> candidates) {
        shrinkProtocol.begin(candidates);
        broadcast.publish(new FaultReport(Fault.Kind.SHRINK, rank, List.of(), List.of(), List.of()));
        // Another thread may have published an earlier report, and not have ended the group yet.
        watched.end(Objects.requireNonNull(broadcast.report()));
    }

    /**
     * Agrees with the other survivors on the members of a new group, and returns what they open together.
     *
     * @param opener takes the members' old ranks and a rendezvous, which it then owns. It is called again if it throws.
     * @throws io.ep4j.SetupException if this rank is not part of a strict majority, or the new group cannot open
     */
    public <T> T shrink(BiFunction<List<Integer>, Rendezvous, T> opener) {
        return shrinkProtocol.run(watched.timeout(), opener);
    }

    /** Makes a shrink also need a strict majority of these ranks, in place of those given before. */
    public void requireMajorityOf(List<Integer> someRanks) {
        shrinkProtocol.requireMajorityOf(someRanks);
    }

    /** Returns whether no fault and no departure is known. */
    public boolean isGroupWhole() {
        return !isOver() && broadcast.departures().isEmpty();
    }

    /** Throws {@link SetupException} unless each of these ranks answers in time. */
    public void requireReplies(List<Integer> peers, Duration timeout) {
        StatusPoll poll = new StatusPoll(controlPlane, rank, ranks, StatusRequest.PLAIN, timeout).add(peers);
        poll.run(() -> false).noReplies.forEach((peer, noReply) -> {
            throw new SetupException("rank " + peer + " " + noReply.text());
        });
    }

    /**
     * Tells the neighbours that this rank is leaving, and closes the watchdog. Later calls do nothing.
     *
     * @param finishedCalls how many calls this rank finished on each call queue, or empty if it was cut short
     */
    public void leave(List<Long> finishedCalls) {
        if (closed.compareAndSet(false, true)) {
            LockSupport.unpark(thread);
            shrinkProtocol.close();
            broadcast.sendDeparture(ownDeparture(finishedCalls));
            controlPlane.close();
        }
    }

    @Override
    public void close() {
        leave(List.of());
    }

    private Departure ownDeparture(List<Long> finishedCalls) {
        String reason = watched.localEndReason();
        return reason.isEmpty()
                ? new Departure(rank, false, finishedCalls, "closed the group")
                : new Departure(rank, false, List.of(), "gave up (" + reason + ")");
    }

    /** Starts to read the call counts from the device, unless an earlier read is still in progress. */
    private synchronized CompletableFuture<List<Long>> readCallCounts() {
        if (callCounts.isDone()) {
            callCounts = CompletableFuture.supplyAsync(watched::callCounts, threads(rank));
        }
        return callCounts;
    }

    private final class MessageReceiver implements ControlPlane.Receiver {
        @Override
        public byte[] onRequest(byte[] bytes) {
            StatusRequest request = ControlMessages.decodeRequest(bytes, ranks);
            boolean accepted = shrinkProtocol.onRequest(request);
            List<Long> counts = request.withCallCounts()
                    ? ShortWaits.within(CALL_COUNTS_TIMEOUT, readCallCounts()).orElse(List.of())
                    : List.of();
            return RecordCodec.encode(new RankStatus(
                    watched.stalls(),
                    counts,
                    watched.peersWithPendingPuts(),
                    watched.isClosing(),
                    Stream.ofNullable(broadcast.report()).toList(),
                    shrinkProtocol.stateFor(request),
                    accepted));
        }

        @Override
        public void onNotification(byte[] bytes) {
            Notification notification = ControlMessages.decodeNotification(bytes, ranks);
            if (!closed.get()) {
                notification.report().forEach(broadcast::publish);
                notification.departure().forEach(this::onDeparture);
            }
        }

        /** A firewall can end a connection too, so the neighbour counts as dead only if it no longer listens. */
        @Override
        public void onDisconnect(int peer) {
            for (Duration timeout : PROBE_TIMEOUTS) {
                try {
                    if (!closed.get() && !broadcast.departures().containsKey(peer)) {
                        controlPlane.request(peer, RecordCodec.encode(StatusRequest.PLAIN), timeout);
                    }
                    return;
                } catch (NoReplyException e) {
                    if (e.kind == Fault.Kind.DIED && !closed.get()) {
                        onDeparture(new Departure(peer, true, List.of(), "ended without closing the group"));
                    } else if (e.kind == Fault.Kind.UNREACHABLE && failsWhenUnreachable && !isOver()) {
                        List<Observation> culprit = List.of(new Observation(peer, e.text()));
                        broadcast.publish(new FaultReport(e.kind, rank, watched.stalls(), culprit, List.of()));
                    }
                }
            }
        }

        private void onDeparture(Departure departure) {
            broadcast.recordDeparture(departure);
            watched.abandonPuts(departure.rank());
            if (departure.died()) {
                shrinkProtocol.onDeath(departure.rank());
            }
        }
    }
}
