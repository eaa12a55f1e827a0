package io.ep4j.internal.cli.bench;

import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.IntStream;

/**
 * How long each phase of each step took, from the first rank's start to the last rank's end. Where ranks have different
 * clocks, as hosts and GPUs do, that is taken on each clock, and the longest counts.
 *
 * @param ranks every rank's marks in rank 0's process, and none elsewhere
 */
record Timings(int steps, int phases, List<Timestamps> ranks) {
    /**
     * One rank's readings.
     *
     * @param clock the same for ranks whose readings can be compared
     * @param nanos the start and the end of each phase of each step
     */
    record Timestamps(long clock, HostTensor nanos) {}

    static Timings gather(JobRanks jobRanks, int steps, int phases, Function<ExpertGroup, Timestamps> marks) {
        List<Timestamps> all = jobRanks
                .gather(rank -> {
                    Timestamps own = marks.apply(rank);
                    return Map.of("clock", HostTensor.ofLongs(own.clock()), "nanos", own.nanos());
                })
                .stream()
                .map(sent -> new Timestamps(
                        Objects.requireNonNull(sent.get("clock")).getLong(0),
                        Objects.requireNonNull(sent.get("nanos"))))
                .toList();
        return new Timings(steps, phases, all);
    }

    double medianMicros(int phase) {
        double[] sorted = sortedMicros(phase);
        return (sorted[(steps - 1) / 2] + sorted[steps / 2]) / 2;
    }

    double bestMicros(int phase) {
        return sortedMicros(phase)[0];
    }

    private double[] sortedMicros(int phase) {
        double[] micros = IntStream.range(0, steps)
                .mapToDouble(step -> nanos(step * phases + phase) / 1e3)
                .toArray();
        Arrays.sort(micros);
        return micros;
    }

    private long nanos(int lap) {
        Map<Long, LongSummaryStatistics> byClock = new HashMap<>();
        for (Timestamps rank : ranks) {
            LongSummaryStatistics span = byClock.computeIfAbsent(rank.clock(), clock -> new LongSummaryStatistics());
            span.accept(rank.nanos().getLong(2 * lap));
            span.accept(rank.nanos().getLong(2 * lap + 1));
        }
        return byClock.values().stream()
                .mapToLong(span -> span.getMax() - span.getMin())
                .max()
                .orElse(0);
    }
}
