package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.Team;
import io.ep4j.internal.cli.job.Verdict;
import io.ep4j.internal.cli.reference.RandomInputs;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/** The measurements of {@code ep bench}, on a team's ranks. Every process makes the same calls; rank 0's gets the times. */
final class Benchmark {
    private final Team team;
    private final Stopwatch stopwatch;
    private final int warmUp;
    private final int steps;
    private final List<RankBench> ranks;
    private final List<String> mismatches = new ArrayList<>();

    record Times(double dispatchMicros, double combineMicros) {}

    Benchmark(Team team, Stopwatch stopwatch, RandomInputs inputs, DispatchOptions options, int warmUp, int steps) {
        this.team = team;
        this.stopwatch = stopwatch;
        this.warmUp = warmUp;
        this.steps = steps;
        ranks = team.map(rank -> new RankBench(rank, inputs, options));
    }

    /** Returns the medians of dispatch and of combine, each on its own. */
    Times timeCalls() {
        Laps laps = warmAndTime(List.of(on(RankBench::dispatch), on(RankBench::runExperts), on(RankBench::combine)));
        check(RankBench::checkDispatch);
        check(RankBench::checkCombine);
        return new Times(laps.medianMicros(0), laps.medianMicros(2));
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
            check(RankBench::checkDispatch);
            team.run(on(RankBench::spoil));
            stopwatch.time(1, List.of(whole));
            check(RankBench::checkCombine);
            return micros;
        } finally {
            graphs.forEach(Device.Graph::close);
        }
    }

    /** Returns what the checks of all measurements so far have found. */
    Verdict verdict() {
        return new Verdict(List.copyOf(mismatches));
    }

    /** Captures each rank's work, adds the graphs to {@code owner}, and returns the phase that launches them. */
    private Consumer<ExpertGroup> capture(List<Device.Graph> owner, Consumer<RankBench> work) {
        int first = owner.size();
        for (ExpertGroup rank : team.ranks()) {
            owner.add(rank.device().capture(rank.stream(), () -> on(work).accept(rank)));
        }
        return rank -> owner.get(first + team.indexOf(rank)).launch(rank.stream());
    }

    private Laps warmAndTime(List<Consumer<ExpertGroup>> phases) {
        stopwatch.time(warmUp, phases);
        team.run(on(RankBench::spoil));
        return stopwatch.time(steps, phases);
    }

    private void check(Consumer<RankBench> check) {
        List<String> found = Verdict.of(team, on(check)).mismatches();
        if (mismatches.isEmpty()) {
            mismatches.addAll(found);
        }
    }

    private Consumer<ExpertGroup> on(Consumer<RankBench> phase) {
        return rank -> phase.accept(ranks.get(team.indexOf(rank)));
    }
}
