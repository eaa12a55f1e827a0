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
 * @param peerMappingFailures the pairs that tried to map each other's device memory and failed, with the cause
 * @param hostMappingFailures the same for host memory
 */
public record Topology(
        String deviceKind,
        List<RankResources> members,
        SortedMap<RankPair, String> peerMappingFailures,
        SortedMap<RankPair, String> hostMappingFailures) {
    /** A directed pair of ranks. */
    public record RankPair(int from, int to) implements Comparable<RankPair> {
        private static final Comparator<RankPair> ORDER =
                Comparator.comparingInt(RankPair::from).thenComparingInt(RankPair::to);

        @Override
        public int compareTo(RankPair other) {
            return ORDER.compare(this, other);
        }

        @Override
        public String toString() {
            return from + "->" + to;
        }
    }

    public Topology {
        members = List.copyOf(members);
        peerMappingFailures = Collections.unmodifiableSortedMap(new TreeMap<>(peerMappingFailures));
        hostMappingFailures = Collections.unmodifiableSortedMap(new TreeMap<>(hostMappingFailures));
    }

    /** Makes a topology in which nothing has been tried yet. */
    public Topology(String deviceKind, List<RankResources> members) {
        this(deviceKind, members, new TreeMap<>(), new TreeMap<>());
    }

    public int ranks() {
        return members.size();
    }

    public RankResources member(int rank) {
        return members.get(rank);
    }

    /** Returns this topology with more failed pairs. */
    public Topology withFailures(Map<RankPair, String> peerMemory, Map<RankPair, String> hostMemory) {
        SortedMap<RankPair, String> peer = new TreeMap<>(peerMappingFailures);
        SortedMap<RankPair, String> host = new TreeMap<>(hostMappingFailures);
        peer.putAll(peerMemory);
        host.putAll(hostMemory);
        return new Topology(deviceKind, members, peer, host);
    }
}
