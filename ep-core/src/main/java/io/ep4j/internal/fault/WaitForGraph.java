package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.WaitKind;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.fault.FaultReport.Observation;
import io.ep4j.internal.layout.Islands;
import io.ep4j.internal.text.Format;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Stream;

/**
 * The graph of which rank waits for which. Following it from this rank to where the waiting ends finds the culprit. It
 * is a function of its components, and contacts no rank.
 *
 * @param statuses the statuses of the ranks that replied, this rank included
 * @param noReplies the errors of the ranks that did not reply
 */
record WaitForGraph(
        int rank, Map<Integer, RankStatus> statuses, Map<Integer, NoReplyException> noReplies, Islands islands) {
    private record Edge(int waiter, Stall stall, int peer) {}

    /**
     * Finds the culprit of a wait that has timed out. In order, it looks for a rank that does not reply, ranks that
     * have not made the call, links that lost what was sent, and ranks that wait on a different call queue.
     *
     * @param stuckMillis how long a rank must have waited to count as stuck itself, rather than as late
     */
    FaultReport forTimeout(long stuckMillis) {
        for (Edge edge : edges(0)) {
            if (noReplies.containsKey(edge.peer())) {
                return forNoReply(edge.peer());
            }
        }
        List<Edge> edges = edges(stuckMillis).stream()
                .filter(edge -> statuses.containsKey(edge.peer()))
                .toList();
        if (edges.isEmpty()) {
            // This rank waits for no peer, so its own kernel is what makes no progress.
            return report(Fault.Kind.STALLED, List.of(rank));
        }
        Set<Integer> late = new TreeSet<>();
        for (Edge edge : edges) {
            if (stalls(edge.peer(), stuckMillis).isEmpty() && !hasSent(edge)) {
                late.add(edge.peer());
                // A CPU kernel waits for one rank at a time, so more ranks may be late than the edges show.
                statuses.keySet().stream()
                        .filter(other -> stalls(other, 0).isEmpty() && isBehind(other, edge.stall()))
                        .forEach(late::add);
            }
        }
        if (!late.isEmpty()) {
            return report(Fault.Kind.STALLED, late);
        }
        List<Edge> lost = edges.stream()
                .filter(edge -> hasSent(edge) || (crossesNetwork(edge) && hasMadeCall(edge)))
                .toList();
        if (!lost.isEmpty()) {
            return report(Fault.Kind.LINK, commonEnds(lost));
        }
        Map<Integer, Integer> queueByRank = new TreeMap<>();
        for (int other : statuses.keySet()) {
            stalls(other, stuckMillis).forEach(stall -> queueByRank.put(other, stall.queueIndex()));
        }
        return report(Fault.Kind.DIFFERENT_CALLS, minority(queueByRank));
    }

    /** Blames a rank that did not reply, together with the ranks that failed to reply in the same way. */
    FaultReport forNoReply(int peer) {
        Fault.Kind kind = Objects.requireNonNull(noReplies.get(peer)).kind;
        List<Integer> alike = noReplies.entrySet().stream()
                .filter(noReply -> noReply.getValue().kind == kind)
                .map(Map.Entry::getKey)
                .toList();
        // Other ranks that have closed may simply have finished their work.
        return report(kind, kind == Fault.Kind.CLOSED ? List.of(peer) : alike);
    }

    /** Returns the kind of call that each rank is known to have made with the same queue and number as this rank. */
    Map<Integer, CallKind> callKindsByRank(LocalFailure.CallsDiffer failure) {
        Stall own = failure.own();
        Map<Integer, CallKind> calls = new TreeMap<>(Map.of(rank, own.call()));
        calls.put(failure.peer(), failure.theirs());
        statuses.forEach((other, status) -> status.stalls().stream()
                .filter(stall -> stall.queueIndex() == own.queueIndex() && stall.callNumber() == own.callNumber())
                .forEach(stall -> calls.put(other, stall.call())));
        return calls;
    }

    FaultReport forDifferentCalls(LocalFailure.CallsDiffer failure) {
        Stall own = failure.own();
        Map<Integer, CallKind> calls = callKindsByRank(failure);
        Collection<Integer> minority = minority(calls);
        List<Observation> culprits = new ArrayList<>();
        List<Observation> others = new ArrayList<>();
        calls.forEach((other, call) -> {
            String text = "made a " + Stall.name(call) + " as call #" + own.callNumber() + " on " + own.queueName();
            (minority.contains(other) ? culprits : others).add(new Observation(other, text));
        });
        return new FaultReport(Fault.Kind.DIFFERENT_CALLS, rank, List.of(own), culprits, others);
    }

    /**
     * Returns the ranks whose value differs from a strict majority's. With no majority or no difference, returns all.
     */
    private static <T> Collection<Integer> minority(Map<Integer, T> values) {
        List<Integer> minority = values.keySet().stream()
                .filter(other -> 2 * Collections.frequency(values.values(), values.get(other)) <= values.size())
                .toList();
        return minority.isEmpty() ? values.keySet() : minority;
    }

    /** Returns the ranks that are an end of every one of these links, or all their ends if there is no such rank. */
    private static Set<Integer> commonEnds(List<Edge> links) {
        Set<Integer> ends = new TreeSet<>();
        links.forEach(link -> ends.addAll(List.of(link.waiter(), link.peer())));
        Set<Integer> common = new TreeSet<>(ends);
        links.forEach(link -> common.retainAll(List.of(link.waiter(), link.peer())));
        return common.isEmpty() ? ends : common;
    }

    /** Returns the waits of at least this age that can be reached from this rank, nearest first. */
    private List<Edge> edges(long minMillis) {
        List<Edge> edges = new ArrayList<>();
        Set<Integer> reached = new HashSet<>(List.of(rank));
        for (Deque<Integer> next = new ArrayDeque<>(reached); !next.isEmpty(); ) {
            int waiter = next.remove();
            for (Stall stall : stalls(waiter, minMillis)) {
                for (int peer : stall.peers()) {
                    edges.add(new Edge(waiter, stall, peer));
                    if (reached.add(peer)) {
                        next.add(peer);
                    }
                }
            }
        }
        return edges;
    }

    private List<Stall> stalls(int waiter, long minMillis) {
        List<Stall> all = statuses.containsKey(waiter) ? status(waiter).stalls() : List.of();
        return all.stream().filter(stall -> stall.millis() >= minMillis).toList();
    }

    private RankStatus status(int other) {
        return Objects.requireNonNull(statuses.get(other));
    }

    /** Returns how many calls a rank has made on the call queue of a wait, or -1 if that is unknown. */
    private long callsMade(int other, Stall stall) {
        return stall.isNumbered() ? status(other).callsOn(stall.queueIndex()) : -1;
    }

    private boolean isBehind(int other, Stall stall) {
        long calls = callsMade(other, stall);
        return calls >= 0 && calls < stall.callNumber();
    }

    private boolean hasMadeCall(Edge edge) {
        return callsMade(edge.peer(), edge.stall()) >= edge.stall().callNumber();
    }

    private boolean crossesNetwork(Edge edge) {
        return !islands.sameIsland(edge.waiter(), edge.peer());
    }

    /** Returns whether the peer has done its part, so that only the network can be holding up the waiter. */
    private boolean hasSent(Edge edge) {
        Stall stall = edge.stall();
        return crossesNetwork(edge)
                && (stall.awaited() == WaitKind.OUTBOX
                        || status(edge.peer()).peersWithPendingPuts().contains(edge.waiter())
                        || (stall.awaited() == WaitKind.ANNOUNCEMENT && hasMadeCall(edge))
                        || callsMade(edge.peer(), stall) > stall.callNumber());
    }

    private FaultReport report(Fault.Kind kind, Collection<Integer> culprits) {
        List<Observation> blamed = culprits.stream().sorted().map(this::observe).toList();
        List<Observation> others = Stream.concat(statuses.keySet().stream(), noReplies.keySet().stream())
                .filter(other -> !culprits.contains(other))
                .map(this::observe)
                .toList();
        return new FaultReport(kind, rank, stalls(rank, 0), blamed, others);
    }

    private Observation observe(int other) {
        NoReplyException noReply = noReplies.get(other);
        if (noReply != null) {
            return new Observation(other, noReply.text());
        }
        Stall stall = Stall.longest(stalls(other, 0)).orElse(null);
        if (stall == null) {
            return new Observation(other, "was running, but not waiting in any call" + describeProgress(other));
        }
        String awaited = stall.peers().isEmpty() ? "its own kernel" : Format.ranks(stall.peers());
        return new Observation(other, "was waiting for " + awaited + " in " + stall.describe());
    }

    private String describeProgress(int other) {
        for (Stall stall : stalls(rank, 0)) {
            if (callsMade(other, stall) >= 0) {
                return ", and had made " + Format.count(callsMade(other, stall), "call") + " on " + stall.queueName();
            }
        }
        return "";
    }
}
