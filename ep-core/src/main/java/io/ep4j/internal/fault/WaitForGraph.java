package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.WaitKind;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.fault.FaultReport.Observation;
import io.ep4j.internal.text.Format;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.BiPredicate;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** Follows who waits for whom, from one rank to where the waiting ends. It reads nothing but its arguments. */
final class WaitForGraph {
    private record Edge(int waiter, Stall stall, int peer) {}

    private final int rank;
    private final Map<Integer, RankStatus> statuses;
    private final Map<Integer, NoReplyException> noReplies;
    private final BiPredicate<Integer, Integer> inDifferentIslands;

    /**
     * Takes what the ranks said.
     *
     * @param statuses those that answered, this one included
     * @param inDifferentIslands whether two ranks are in different islands
     */
    WaitForGraph(
            int rank,
            Map<Integer, RankStatus> statuses,
            Map<Integer, NoReplyException> noReplies,
            BiPredicate<Integer, Integer> inDifferentIslands) {
        this.rank = rank;
        this.statuses = new TreeMap<>(statuses);
        this.noReplies = new TreeMap<>(noReplies);
        this.inDifferentIslands = inDifferentIslands;
    }

    /**
     * Judges a wait that has lasted too long.
     *
     * @param stuckMillis how long a rank must have waited to be taken as stuck too, and not as merely late
     */
    FaultReport forTimeout(long stuckMillis) {
        List<Integer> silent =
                edges(0).stream().map(Edge::peer).filter(noReplies::containsKey).toList();
        if (!silent.isEmpty()) {
            return forNoReply(silent.get(0));
        }
        List<Edge> edges = edges(stuckMillis).stream()
                .filter(edge -> statuses.containsKey(edge.peer()))
                .toList();
        Set<Integer> late = new TreeSet<>();
        for (Edge edge : edges) {
            if (stalls(edge.peer(), stuckMillis).isEmpty() && !hasSent(edge)) {
                late.add(edge.peer());
                // A CPU waits for one rank at a time, so there may be more.
                statuses.keySet().stream()
                        .filter(other -> stalls(other, 0).isEmpty() && isBehind(other, edge.stall()))
                        .forEach(late::add);
            }
        }
        if (!late.isEmpty()) {
            return report(Fault.Kind.STALLED, late);
        }
        List<Edge> lost = edges.stream()
                .filter(edge -> hasSent(edge) || (inDifferentIslands.test(edge.waiter(), edge.peer()) && hasMade(edge)))
                .toList();
        if (!lost.isEmpty()) {
            return report(Fault.Kind.LINK, commonEnds(lost));
        }
        Map<Integer, Integer> places = new TreeMap<>();
        statuses.keySet()
                .forEach(other -> stalls(other, stuckMillis).forEach(stall -> places.put(other, stall.queueIndex())));
        if (edges.isEmpty()) {
            // Nobody was found to wait for: this rank's own kernel does not get on.
            return report(Fault.Kind.STALLED, List.of(rank));
        }
        return report(Fault.Kind.DIFFERENT_CALLS, minority(places));
    }

    /** Blames a rank that gave no answer, and those that are silent in the same way. */
    FaultReport forNoReply(int peer) {
        Fault.Kind kind = Objects.requireNonNull(noReplies.get(peer)).kind;
        List<Integer> alike = noReplies.entrySet().stream()
                .filter(silence -> silence.getValue().kind == kind)
                .map(Map.Entry::getKey)
                .toList();
        // Ranks that are done with the group close too, through no fault of theirs.
        return report(kind, kind == Fault.Kind.CLOSED ? List.of(peer) : alike);
    }

    /** Returns the kind of call that each rank is known to have made in the place and with the number of this one's. */
    Map<Integer, CallKind> callKindsByRank(LocalFailure.CallsDiffer alarm) {
        Stall own = alarm.own();
        Map<Integer, CallKind> calls = new TreeMap<>(Map.of(rank, own.call()));
        calls.put(alarm.peer(), alarm.theirs());
        statuses.forEach((other, rankStatus) -> rankStatus.stalls().stream()
                .filter(stall -> stall.queueIndex() == own.queueIndex() && stall.callNumber() == own.callNumber())
                .forEach(stall -> calls.put(other, stall.call())));
        return calls;
    }

    FaultReport forDifferentCalls(LocalFailure.CallsDiffer alarm) {
        Map<Integer, CallKind> calls = callKindsByRank(alarm);
        Collection<Integer> odd = minority(calls);
        Map<Boolean, List<Observation>> sides = calls.entrySet().stream()
                .map(call -> new Observation(
                        call.getKey(),
                        "made call " + alarm.own().callNumber() + " on "
                                + alarm.own().queueName() + " a " + Stall.name(call.getValue())))
                .collect(Collectors.partitioningBy(observation -> odd.contains(observation.rank())));
        return new FaultReport(
                Fault.Kind.DIFFERENT_CALLS,
                rank,
                List.of(alarm.own()),
                sides.getOrDefault(true, List.of()),
                sides.getOrDefault(false, List.of()));
    }

    /** Returns the ranks that differ from a strict majority, or all if there is none, or if all are alike. */
    private static <T> Collection<Integer> minority(Map<Integer, T> values) {
        Map<T, Long> counts = values.values().stream().collect(Collectors.groupingBy(v -> v, Collectors.counting()));
        List<Integer> odd = values.keySet().stream()
                .filter(other -> 2 * counts.getOrDefault(values.get(other), 0L) <= values.size())
                .toList();
        return odd.isEmpty() ? values.keySet() : odd;
    }

    /** Returns the ranks that all of some links have in common, or else all their ends. */
    private static Set<Integer> commonEnds(List<Edge> links) {
        Set<Integer> ends = new TreeSet<>();
        links.forEach(link -> ends.addAll(List.of(link.waiter(), link.peer())));
        Set<Integer> common = new TreeSet<>(ends);
        links.forEach(link -> common.retainAll(List.of(link.waiter(), link.peer())));
        return common.isEmpty() ? ends : common;
    }

    /** Returns the waits, of at least this age, that lead on from this rank, nearest first. */
    private List<Edge> edges(long leastMillis) {
        List<Edge> edges = new ArrayList<>();
        Set<Integer> reached = new HashSet<>(List.of(rank));
        for (Deque<Integer> next = new ArrayDeque<>(reached); !next.isEmpty(); ) {
            int waiter = next.remove();
            for (Stall stall : stalls(waiter, leastMillis)) {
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

    private List<Stall> stalls(int waiter, long leastMillis) {
        RankStatus rankStatus = statuses.get(waiter);
        return rankStatus == null
                ? List.of()
                : rankStatus.stalls().stream()
                        .filter(stall -> stall.millis() >= leastMillis)
                        .toList();
    }

    private RankStatus status(int other) {
        return Objects.requireNonNull(statuses.get(other));
    }

    private boolean isBehind(int other, Stall stall) {
        long calls = status(other).callsOn(stall.queueIndex());
        return calls >= 0 && calls < stall.callNumber();
    }

    private boolean hasMade(Edge edge) {
        return edge.stall().isNumbered()
                && status(edge.peer()).callsOn(edge.stall().queueIndex())
                        >= edge.stall().callNumber();
    }

    /** Returns whether the peer has done its part, so that only the network can be holding it up. */
    private boolean hasSent(Edge edge) {
        RankStatus peer = status(edge.peer());
        Stall stall = edge.stall();
        return inDifferentIslands.test(edge.waiter(), edge.peer())
                && (stall.awaited() == WaitKind.OUTBOX
                        || peer.peersWithPendingPuts().contains(edge.waiter())
                        || (stall.awaited() == WaitKind.ANNOUNCEMENT && hasMade(edge))
                        || (stall.isNumbered() && peer.callsOn(stall.queueIndex()) > stall.callNumber()));
    }

    private FaultReport report(Fault.Kind kind, Collection<Integer> culprits) {
        List<Observation> witnesses = Stream.concat(statuses.keySet().stream(), noReplies.keySet().stream())
                .filter(other -> !culprits.contains(other))
                .map(this::observe)
                .toList();
        return new FaultReport(
                kind,
                rank,
                stalls(rank, 0),
                culprits.stream().sorted().map(this::observe).toList(),
                witnesses);
    }

    private Observation observe(int other) {
        NoReplyException noReplyException = noReplies.get(other);
        if (noReplyException != null) {
            return new Observation(other, noReplyException.text());
        }
        String doing = stalls(other, 0).stream()
                .max(Comparator.comparingLong(Stall::millis))
                .map(stall ->
                        "was waiting for " + (stall.peers().isEmpty() ? "its own kernel" : Format.ranks(stall.peers()))
                                + " in " + stall.describe())
                .orElseGet(() -> "was running, but not waiting in any call" + progress(other));
        return new Observation(other, doing);
    }

    private String progress(int other) {
        return stalls(rank, 0).stream()
                .filter(stall -> stall.isNumbered() && status(other).callsOn(stall.queueIndex()) >= 0)
                .findFirst()
                .map(stall -> ", and had made " + Format.count(status(other).callsOn(stall.queueIndex()), "call")
                        + " on " + stall.queueName())
                .orElse("");
    }
}
