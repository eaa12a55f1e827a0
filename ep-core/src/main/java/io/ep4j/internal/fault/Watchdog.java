package io.ep4j.internal.fault;

import com.typesafe.config.Config;
import io.ep4j.Fault;
import io.ep4j.internal.fault.ControlMessages.Departure;
import io.ep4j.internal.fault.ControlMessages.Notification;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlMessages.StatusRequest;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.BiFunction;
import java.util.stream.Stream;

/**
 * Watches one rank from a thread of its own, so that a fault is found while the caller is in a kernel or a graph, and
 * answers for it to the other ranks. It outlives the rank's memory, for a shrink. Thread-safe.
 */
public final class Watchdog implements AutoCloseable {
    private static final Duration TICK = Duration.ofMillis(50);

    /** A device that is slow to be read must not make its rank look stopped. */
    private static final Duration COUNT_PATIENCE = Duration.ofMillis(200);

    private static final Duration CONFIRM_PATIENCE = Duration.ofSeconds(5);

    private final int rank;
    private final int ranks;
    private final WatchedRank watchedRank;
    private final WatchdogExecutor watchdogExecutor;
    private final ControlPlane board;
    private final FaultBroadcast faultBroadcast;
    private final ShrinkProtocol shrinkProtocol;
    private final CompletableFuture<Boolean> closed = new CompletableFuture<>();
    private CompletableFuture<List<Long>> counting = CompletableFuture.completedFuture(List.of());

    private Watchdog(Rendezvous rendezvous, Plan plan, Config config, WatchedRank watchedRank) {
        rank = rendezvous.rank();
        ranks = rendezvous.ranks();
        this.watchedRank = watchedRank;
        watchdogExecutor = new WatchdogExecutor(rank);
        board = ControlPlanes.open(rendezvous, plan, config, new OwnDesk());
        faultBroadcast = new FaultBroadcast(watchedRank::end, board::notifyNeighbours);
        shrinkProtocol =
                new ShrinkProtocol(rank, ranks, board, faultBroadcast, config.getDuration("rendezvous.timeout"));
    }

    /** Starts a rank's sentry. Every rank calls it, and all fail alike. */
    public static Watchdog open(Rendezvous rendezvous, Plan plan, Config config, WatchedRank watchedRank) {
        Watchdog watchdog = new Watchdog(rendezvous, plan, config, watchedRank);
        try {
            rendezvous.agree("reach its neighbours", () -> {
                watchdog.board.connect();
                return new byte[0];
            });
            FaultDetector faultDetector = new FaultDetector(
                    watchdog.rank, plan, watchedRank, watchdog.board, watchdog.faultBroadcast, watchdog::isOver);
            watchdog.watchdogExecutor.execute(() -> watchdog.watch(faultDetector));
            return watchdog;
        } catch (RuntimeException | Error e) {
            watchdog.close();
            throw e;
        }
    }

    static Departure death(int peer) {
        return new Departure(peer, true, List.of(), "ended without closing the group");
    }

    private boolean isOver() {
        return closed.isDone() || watchedRank.hasEnded() || faultBroadcast.report() != null;
    }

    private void watch(FaultDetector faultDetector) {
        while (!isOver()) {
            faultDetector.check();
            awaitClose(TICK);
        }
        if (!closed.isDone() && !watchedRank.localEndReason().isEmpty()) {
            faultBroadcast.sendDeparture(farewell(List.of()));
        }
    }

    private synchronized void awaitClose(Duration duration) {
        try {
            if (!closed.isDone()) {
                TimeUnit.NANOSECONDS.timedWait(this, duration.toNanos());
            }
        } catch (InterruptedException e) {
            // Nobody else has this thread, so there is nothing to pass the interrupt on to.
        }
    }

    /** Ends the group on every rank, if nothing has, and has the others wait for this one to {@link #shrink}. */
    public void beginShrink() {
        shrinkProtocol.begin();
        faultBroadcast.publish(new FaultReport(Fault.Kind.SHRINK, rank, List.of(), List.of(), List.of()));
        // A verdict that came first may still be on its way to the neighbours.
        watchedRank.end(Objects.requireNonNull(faultBroadcast.report()));
    }

    /**
     * Agrees with the other survivors on who is left, and returns what they open together.
     *
     * @param opener is given their old ranks, and a rendezvous that it owns; it is called again if it throws
     * @throws io.ep4j.SetupException if this rank is not among a strict majority, or their group cannot open
     */
    public <T> T shrink(BiFunction<List<Integer>, Rendezvous, T> opener) {
        return shrinkProtocol.run(watchedRank.timeout(), opener);
    }

    /** Says goodbye, with the calls that this rank has finished, or none if it was cut short, and closes. */
    public void leave(List<Long> calls) {
        synchronized (this) {
            if (!closed.complete(true)) {
                return;
            }
            notifyAll();
        }
        shrinkProtocol.close();
        faultBroadcast.sendDeparture(farewell(calls));
        board.close();
    }

    @Override
    public void close() {
        leave(List.of());
    }

    private Departure farewell(List<Long> calls) {
        String reason = watchedRank.localEndReason();
        return reason.isEmpty()
                ? new Departure(rank, false, calls, "closed the group")
                : new Departure(rank, false, List.of(), "gave up (" + reason + ")");
    }

    private synchronized CompletableFuture<List<Long>> count() {
        if (counting.isDone()) {
            counting = CompletableFuture.supplyAsync(watchedRank::callCounts, watchdogExecutor);
        }
        return counting;
    }

    private final class OwnDesk implements ControlPlane.Handler {
        @Override
        public byte[] onRequest(byte[] bytes) {
            StatusRequest statusRequest = ControlMessages.decodeRequest(bytes, ranks);
            boolean accepted = shrinkProtocol.onRequest(statusRequest);
            List<Long> calls = statusRequest.withCallCounts()
                    ? ShortWaits.within(COUNT_PATIENCE, count()).orElse(List.of())
                    : List.of();
            return RecordCodec.encode(new RankStatus(
                    watchedRank.stalls(),
                    calls,
                    watchedRank.peersWithPendingPuts(),
                    Stream.ofNullable(faultBroadcast.report()).toList(),
                    shrinkProtocol.state(),
                    accepted));
        }

        @Override
        public void onNotification(byte[] bytes) {
            Notification notification = ControlMessages.decodeNotification(bytes, ranks);
            if (!closed.isDone()) {
                notification.report().forEach(faultBroadcast::publish);
                notification.departure().forEach(this::note);
            }
        }

        /** A firewall can end a line too, so the neighbour is taken for dead only if it no longer listens. */
        @Override
        public void onDisconnect(int peer) {
            try {
                if (!closed.isDone() && !faultBroadcast.departures().containsKey(peer)) {
                    board.request(peer, RecordCodec.encode(StatusRequest.PLAIN), CONFIRM_PATIENCE);
                }
            } catch (NoReplyException e) {
                if (e.kind == Fault.Kind.DIED && !closed.isDone()) {
                    note(death(peer));
                }
            }
        }

        private void note(Departure departure) {
            faultBroadcast.recordDeparture(departure);
            if (departure.died()) {
                shrinkProtocol.cancelAttemptWith(departure.rank());
            }
        }
    }
}
