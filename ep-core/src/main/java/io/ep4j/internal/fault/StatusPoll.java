package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.SetupException;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlMessages.StatusRequest;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.net.RecordCodec;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Collection;
import java.util.Deque;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/** Sends one request to many ranks in parallel, and collects their replies. One thread uses it. */
final class StatusPoll {
    private static final int MAX_IN_FLIGHT = 128;
    private static final long STOP_CHECK_MILLIS = 20;

    final SortedMap<Integer, RankStatus> statuses = new TreeMap<>();
    final SortedMap<Integer, NoReplyException> noReplies = new TreeMap<>();

    private final ControlPlane controlPlane;
    private final int rank;
    private final int ranks;
    private final byte[] request;
    private final Duration timeout;
    private final Set<Integer> added = new HashSet<>();
    private final Deque<Integer> unsent = new ArrayDeque<>();

    /** The updates of the two maps, which the threads that ask hand over to the thread that runs the poll. */
    private final BlockingQueue<Runnable> updates = new LinkedBlockingQueue<>();

    StatusPoll(ControlPlane controlPlane, int rank, int ranks, StatusRequest request, Duration timeout) {
        this.controlPlane = controlPlane;
        this.rank = rank;
        this.ranks = ranks;
        this.request = RecordCodec.encode(request);
        this.timeout = timeout;
    }

    /** Adds ranks to ask, in this order. A rank that was added before is skipped. */
    StatusPoll add(Collection<Integer> peers) {
        peers.stream().filter(added::add).forEach(unsent::add);
        return this;
    }

    /** Records that these ranks do not reply, without asking them again. */
    StatusPoll assumeNoReply(Map<Integer, NoReplyException> known) {
        noReplies.putAll(known);
        added.addAll(known.keySet());
        return this;
    }

    int size() {
        return added.size();
    }

    StatusPoll run(BooleanSupplier stop) {
        return run(status -> {}, stop);
    }

    /**
     * Asks until every request has ended, or {@code stop} is true.
     *
     * @param onStatus is called on this thread with each status, and may {@link #add} ranks
     */
    StatusPoll run(Consumer<RankStatus> onStatus, BooleanSupplier stop) {
        try {
            for (int inFlight = 0; (inFlight > 0 || !unsent.isEmpty()) && !stop.getAsBoolean(); ) {
                for (; inFlight < MAX_IN_FLIGHT && !unsent.isEmpty(); inFlight++) {
                    int peer = unsent.remove();
                    Watchdog.threads(rank).execute(() -> updates.add(ask(peer, onStatus)));
                }
                Runnable update = updates.poll(STOP_CHECK_MILLIS, TimeUnit.MILLISECONDS);
                if (update != null) {
                    inFlight--;
                    update.run();
                }
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        return this;
    }

    /** Returns whether a rank that was asked is closing its network, or no longer listens. */
    boolean hasLeft(int peer) {
        RankStatus status = statuses.get(peer);
        NoReplyException noReply = noReplies.get(peer);
        return status != null ? status.closing() : noReply != null && noReply.kind == Fault.Kind.DIED;
    }

    private Runnable ask(int peer, Consumer<RankStatus> onStatus) {
        try {
            RankStatus status = ControlMessages.decodeStatus(controlPlane.request(peer, request, timeout), ranks);
            return () -> {
                statuses.put(peer, status);
                onStatus.accept(status);
            };
        } catch (NoReplyException e) {
            return () -> noReplies.put(peer, e);
        } catch (RuntimeException e) {
            Fault.Kind kind = e instanceof SetupException ? Fault.Kind.CORRUPT : Fault.Kind.UNREACHABLE;
            String text = "gave no usable answer (" + e.getMessage() + ")";
            return () -> noReplies.put(peer, new NoReplyException(kind, text));
        }
    }
}
