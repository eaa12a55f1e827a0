package io.ep4j.internal.cli.bench;

import java.util.HashMap;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.Map;
import java.util.stream.IntStream;

/**
 * How long each task of each step took, from the first rank's start to the last rank's end. Different hosts and
 * different GPUs have different clocks. In that case the interval is measured on each clock, and the longest interval
 * counts. The lists have an element for every rank in rank 0's process, and are empty in other processes.
 *
 * @param clocks an id for each rank, which is equal for ranks whose timestamps can be compared
 * @param timestamps for each rank, the start and the end of each task of each step, in nanoseconds
 */
record Timings(int steps, int tasks, List<Long> clocks, List<long[]> timestamps) {
    double medianMicros(int task) {
        double[] sorted = sortedMicros(task);
        return (sorted[(steps - 1) / 2] + sorted[steps / 2]) / 2;
    }

    double bestMicros(int task) {
        return sortedMicros(task)[0];
    }

    private double[] sortedMicros(int task) {
        return IntStream.range(0, steps)
                .mapToDouble(step -> nanos(step * tasks + task) / 1e3)
                .sorted()
                .toArray();
    }

    private long nanos(int run) {
        Map<Long, LongSummaryStatistics> byClock = new HashMap<>();
        for (int rank = 0; rank < clocks.size(); rank++) {
            LongSummaryStatistics span = byClock.computeIfAbsent(clocks.get(rank), id -> new LongSummaryStatistics());
            span.accept(timestamps.get(rank)[2 * run]);
            span.accept(timestamps.get(rank)[2 * run + 1]);
        }
        return byClock.values().stream()
                .mapToLong(span -> span.getMax() - span.getMin())
                .max()
                .orElse(0);
    }
}
