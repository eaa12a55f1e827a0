package io.ep4j.internal.cluster;

import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Everything that the planner knows about a group's ranks.
 *
 * @param deviceKind the name of the device provider that every rank uses
 * @param members each rank's resources, in rank order
 * @param mappingFailures the attempts to map a peer's memory that have failed so far
 */
public record Topology(String deviceKind, List<RankResources> members, List<MappingFailure> mappingFailures) {
    /** A directed pair of ranks: {@code from} accesses the memory of {@code to}. */
    public record RankPair(int from, int to) {
        @Override
        public String toString() {
            return from + "->" + to;
        }
    }

    /** One rank's failure to map a page of another rank's host memory or device memory. */
    public record MappingFailure(RankPair pair, boolean hostMemory, String cause) {}

    public Topology {
        members = List.copyOf(members);
        mappingFailures = List.copyOf(mappingFailures);
    }

    /** Groups the ranks from 0 to {@code ranks - 1} by a key. The groups are in the order of their first ranks. */
    public static <K> Map<K, List<Integer>> groupRanks(int ranks, IntFunction<K> key) {
        Stream<Integer> all = IntStream.range(0, ranks).boxed();
        return all.collect(Collectors.groupingBy(key::apply, LinkedHashMap::new, Collectors.toList()));
    }

    /** Groups this topology's ranks by a property of their hosts. */
    public <K> Map<K, List<Integer>> ranksByHost(Function<Host, K> key) {
        return groupRanks(ranks(), rank -> key.apply(host(rank)));
    }

    /** Groups the ranks by the UUID of their GPU. Ranks on the CPU are under the empty string. */
    public Map<String, List<Integer>> ranksByGpu() {
        return groupRanks(ranks(), rank -> member(rank).gpuUuid());
    }

    public int ranks() {
        return members.size();
    }

    public RankResources member(int rank) {
        return members.get(rank);
    }

    public Host host(int rank) {
        return members.get(rank).host();
    }

    /** Returns the cause of each failed mapping of host memory, or of device memory, in the order of the pairs. */
    public Map<RankPair, String> failures(boolean hostMemory) {
        Map<RankPair, String> causes =
                new TreeMap<>(Comparator.comparingInt(RankPair::from).thenComparingInt(RankPair::to));
        mappingFailures.stream()
                .filter(failure -> failure.hostMemory() == hostMemory)
                .forEach(failure -> causes.put(failure.pair(), failure.cause()));
        return causes;
    }
}
