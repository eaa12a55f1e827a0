package io.ep4j.internal.cluster;

import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * Everything that the planner knows about a group's ranks.
 *
 * @param deviceKind the name of the device provider that every rank uses
 * @param members each rank's resources, in rank order
 * @param peerMappingFailures the pairs of ranks that failed to map a page of device memory, each with the cause
 * @param hostMappingFailures the pairs of ranks that failed to map a page of host memory, each with the cause
 */
public record Topology(
        String deviceKind,
        List<RankResources> members,
        SortedMap<RankPair, String> peerMappingFailures,
        SortedMap<RankPair, String> hostMappingFailures) {
    /** A directed pair of ranks: {@code from} accesses the memory of {@code to}. */
    public record RankPair(int from, int to) implements Comparable<RankPair> {
        @Override
        public int compareTo(RankPair other) {
            return from != other.from ? Integer.compare(from, other.from) : Integer.compare(to, other.to);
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

    /** Makes a topology in which no mapping has been tried yet. */
    public Topology(String deviceKind, List<RankResources> members) {
        this(deviceKind, members, new TreeMap<>(), new TreeMap<>());
    }

    /** Groups the ranks from 0 to {@code ranks - 1} by a key. The groups are in the order of their first ranks. */
    public static <K> Map<K, List<Integer>> groupRanks(int ranks, IntFunction<K> key) {
        return IntStream.range(0, ranks)
                .boxed()
                .collect(Collectors.groupingBy(key::apply, LinkedHashMap::new, Collectors.toList()));
    }

    /** Groups this topology's ranks by a property of their resources. */
    public <K> Map<K, List<Integer>> ranksBy(Function<RankResources, K> key) {
        return groupRanks(ranks(), rank -> key.apply(member(rank)));
    }

    public int ranks() {
        return members.size();
    }

    public RankResources member(int rank) {
        return members.get(rank);
    }

    /** Returns this topology with further failed mappings. */
    public Topology withFailures(Map<RankPair, String> peerMemory, Map<RankPair, String> hostMemory) {
        SortedMap<RankPair, String> peer = new TreeMap<>(peerMappingFailures);
        SortedMap<RankPair, String> host = new TreeMap<>(hostMappingFailures);
        peer.putAll(peerMemory);
        host.putAll(hostMemory);
        return new Topology(deviceKind, members, peer, host);
    }
}
