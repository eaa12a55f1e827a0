package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.CheckResult;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.internal.cli.reference.RandomInputs;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/** The measurements of {@code ep bench}, on a team's ranks. Every process makes the same calls; rank 0's gets the times. */
final class LayerBenchmark {
    private final JobRanks jobRanks;
    private final StepTimer stepTimer;
    private final int warmUp;
    private final int steps;
    private final List<LayerBenchmarkRank> ranks;
    private final List<String> mismatches = new ArrayList<>();

    record MedianTimes(double dispatchMicros, double combineMicros) {}

    LayerBenchmark(
            JobRanks jobRanks,
            StepTimer stepTimer,
            RandomInputs inputs,
            DispatchOptions options,
            int warmUp,
            int steps) {
        this.jobRanks = jobRanks;
        this.stepTimer = stepTimer;
        this.warmUp = warmUp;
        this.steps = steps;
        ranks = jobRanks.map(rank -> new LayerBenchmarkRank(rank, inputs, options));
    }

    /** Returns the medians of dispatch and of combine, each on its own. */
    MedianTimes timeCalls() {
        Timings timings = warmAndTime(List.of(
                on(LayerBenchmarkRank::dispatch), on(LayerBenchmarkRank::runExperts), on(LayerBenchmarkRank::combine)));
        check(LayerBenchmarkRank::checkDispatch);
        check(LayerBenchmarkRank::checkCombine);
        return new MedianTimes(timings.medianMicros(0), timings.medianMicros(2));
    }

    /** Returns the median time of a step, dispatch plus combine, replayed from graphs of so many steps. */
    double timeGraphs(int length) {
        List<Device.Graph> graphs = new ArrayList<>();
        try {
            Consumer<ExpertGroup> timed = capture(graphs, rank -> {
                for (int step = 0; step < length; step++) {
                    rank.dispatch();
                    rank.combine();
                }
            });
            // Nothing fills the outputs in the timed graph, so combine is checked in a replay that does.
            Consumer<ExpertGroup> whole = capture(graphs, rank -> {
                rank.dispatch();
                rank.runExperts();
                rank.combine();
            });
            double micros = warmAndTime(List.of(timed)).medianMicros(0) / length;
            check(LayerBenchmarkRank::checkDispatch);
            jobRanks.run(on(LayerBenchmarkRank::invalidateResults));
            stepTimer.time(1, List.of(whole));
            check(LayerBenchmarkRank::checkCombine);
            return micros;
        } finally {
            graphs.forEach(Device.Graph::close);
        }
    }

    /** Returns what the checks of all measurements so far have found. */
    CheckResult verdict() {
        return new CheckResult(List.copyOf(mismatches));
    }

    /** Captures each rank's work, adds the graphs to {@code owner}, and returns the phase that launches them. */
    private Consumer<ExpertGroup> capture(List<Device.Graph> owner, Consumer<LayerBenchmarkRank> work) {
        int first = owner.size();
        for (ExpertGroup rank : jobRanks.ranks()) {
            owner.add(rank.device().capture(rank.stream(), () -> on(work).accept(rank)));
        }
        return rank -> owner.get(first + jobRanks.indexOf(rank)).launch(rank.stream());
    }

    private Timings warmAndTime(List<Consumer<ExpertGroup>> phases) {
        stepTimer.time(warmUp, phases);
        jobRanks.run(on(LayerBenchmarkRank::invalidateResults));
        return stepTimer.time(steps, phases);
    }

    private void check(Consumer<LayerBenchmarkRank> check) {
        List<String> found = CheckResult.of(jobRanks, on(check)).mismatches();
        if (mismatches.isEmpty()) {
            mismatches.addAll(found);
        }
    }

    private Consumer<ExpertGroup> on(Consumer<LayerBenchmarkRank> phase) {
        return rank -> phase.accept(ranks.get(jobRanks.indexOf(rank)));
    }
}
