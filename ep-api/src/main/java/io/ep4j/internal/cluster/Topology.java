package io.ep4j.internal.cluster;

import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * All that the planner knows of a group's ranks.
 *
 * @param deviceKind the device provider that every rank uses
 * @param noPeerMemory the pairs that tried to map each other's device memory and failed, with the cause
 * @param noHostMemory the same for host memory
 */
public record Topology(
        String deviceKind,
        List<Member> members,
        SortedMap<Pair, String> noPeerMemory,
        SortedMap<Pair, String> noHostMemory) {
    /** A directed pair of ranks. */
    public record Pair(int from, int to) implements Comparable<Pair> {
        private static final Comparator<Pair> ORDER =
                Comparator.comparingInt(Pair::from).thenComparingInt(Pair::to);

        @Override
        public int compareTo(Pair other) {
            return ORDER.compare(this, other);
        }

        @Override
        public String toString() {
            return from + "->" + to;
        }
    }

    public Topology {
        members = List.copyOf(members);
        noPeerMemory = Collections.unmodifiableSortedMap(new TreeMap<>(noPeerMemory));
        noHostMemory = Collections.unmodifiableSortedMap(new TreeMap<>(noHostMemory));
    }

    /** Makes a topology in which nothing has been tried yet. */
    public Topology(String deviceKind, List<Member> members) {
        this(deviceKind, members, new TreeMap<>(), new TreeMap<>());
    }

    public int ranks() {
        return members.size();
    }

    public Member member(int rank) {
        return members.get(rank);
    }

    /** Returns this topology with more failed pairs. */
    public Topology withFailures(Map<Pair, String> peerMemory, Map<Pair, String> hostMemory) {
        SortedMap<Pair, String> peer = new TreeMap<>(noPeerMemory);
        SortedMap<Pair, String> host = new TreeMap<>(noHostMemory);
        peer.putAll(peerMemory);
        host.putAll(hostMemory);
        return new Topology(deviceKind, members, peer, host);
    }
}
