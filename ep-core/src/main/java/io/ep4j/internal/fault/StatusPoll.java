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
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/** One question put to many ranks at once, and their answers. One thread uses it. */
final class StatusPoll {
    private static final int AT_ONCE = 128;
    private static final long LOOK_MILLIS = 20;

    final SortedMap<Integer, RankStatus> statuses = new TreeMap<>();
    final SortedMap<Integer, NoReplyException> noReplies = new TreeMap<>();

    private final ControlPlane board;
    private final Executor helpers;
    private final int ranks;
    private final byte[] question;
    private final Duration patience;
    private final Set<Integer> listed = new HashSet<>();
    private final Deque<Integer> unasked = new ArrayDeque<>();

    /** What helpers have learnt, as steps for the calling thread to take. */
    private final BlockingQueue<Consumer<Consumer<RankStatus>>> results = new LinkedBlockingQueue<>();

    StatusPoll(ControlPlane board, Executor helpers, int ranks, StatusRequest statusRequest, Duration patience) {
        this.board = board;
        this.helpers = helpers;
        this.ranks = ranks;
        this.question = RecordCodec.encode(statusRequest);
        this.patience = patience;
    }

    /** Adds ranks to ask, in this order, unless they have been added before. */
    StatusPoll add(Collection<Integer> peers) {
        peers.stream().filter(listed::add).forEach(unasked::add);
        return this;
    }

    /** Takes these ranks as silent without asking them. */
    StatusPoll knowing(Map<Integer, NoReplyException> known) {
        noReplies.putAll(known);
        listed.addAll(known.keySet());
        return this;
    }

    int size() {
        return listed.size();
    }

    StatusPoll run(BooleanSupplier enough) {
        return run(rankStatus -> {}, enough);
    }

    /**
     * Asks until all have answered or kept silent, or there is no more need.
     *
     * @param heard is given each answer, and may {@link #add} ranks
     */
    StatusPoll run(Consumer<RankStatus> heard, BooleanSupplier enough) {
        try {
            for (int open = 0; (open > 0 || !unasked.isEmpty()) && !enough.getAsBoolean(); ) {
                for (; open < AT_ONCE && !unasked.isEmpty(); open++) {
                    int peer = unasked.remove();
                    helpers.execute(() -> results.add(ask(peer)));
                }
                Consumer<Consumer<RankStatus>> result = results.poll(LOOK_MILLIS, TimeUnit.MILLISECONDS);
                if (result != null) {
                    open--;
                    result.accept(heard);
                }
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        return this;
    }

    private Consumer<Consumer<RankStatus>> ask(int peer) {
        try {
            RankStatus rankStatus = ControlMessages.decodeStatus(board.request(peer, question, patience), ranks);
            return heard -> {
                statuses.put(peer, rankStatus);
                heard.accept(rankStatus);
            };
        } catch (NoReplyException e) {
            return heard -> noReplies.put(peer, e);
        } catch (RuntimeException e) {
            Fault.Kind kind = e instanceof SetupException ? Fault.Kind.CORRUPT : Fault.Kind.UNREACHABLE;
            return heard ->
                    noReplies.put(peer, new NoReplyException(kind, "gave no usable answer (" + e.getMessage() + ")"));
        }
    }
}
