package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.CommonOptions;
import io.ep4j.internal.cli.bench.CollectiveOptions.Workload;
import io.ep4j.internal.cli.job.PlanSummary;
import io.ep4j.internal.cli.job.Team;
import io.ep4j.internal.cli.job.Verdict;
import io.ep4j.spi.Device;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Consumer;

/** {@code ep bench --op}, on a team's ranks. Every process makes the same calls; rank 0's gets the time. */
final class CollectiveBenchmark {
    /** A step of blocking calls lasts at least this long, so that starting it together does not count. */
    private static final long STEP_NANOS = 25_000_000;

    private static final int MAX_CALLS = 1 << 20;

    private final Team team;
    private final Workload workload;
    private final int warmUp;
    private final int steps;
    private final int seed;
    private final List<RankCollective> ranks;

    /** The median time of one call, and how many calls each step had. */
    record Result(double micros, int calls) {}

    CollectiveBenchmark(Team team, Workload workload, int warmUp, int steps, int seed) {
        this.team = team;
        this.workload = workload;
        this.warmUp = warmUp;
        this.steps = steps;
        this.seed = seed;
        ranks = team.map(rank -> new RankCollective(rank, workload));
        team.run(rank -> of(rank).prepare(~seed));
    }

    /** Times calls that block, in batches. The warm-up finds their length, and gives the JIT compiler its time. */
    Result timeBatches() {
        int calls = team.map(rank -> {
                    int length = 1;
                    for (int done = 0; done < warmUp; ) {
                        if (of(rank).agreedNanos(length) < STEP_NANOS && length < MAX_CALLS) {
                            length *= 2;
                        } else {
                            done++;
                        }
                    }
                    return length;
                })
                .get(0);
        return time(new HostStopwatch(team), rank -> of(rank).call(calls), calls);
    }

    /** Times calls that do not block, each on its own. */
    Result timeCalls() {
        return timeByEvents(rank -> of(rank).call(1), 1);
    }

    /** Times calls replayed from a graph of so many for each rank. */
    Result timeGraphs(int length) {
        List<Device.Graph> graphs = new ArrayList<>();
        try {
            team.ranks().forEach(rank -> graphs.add(rank.device().capture(rank.stream(), () -> of(rank).call(length))));
            return timeByEvents(rank -> graphs.get(team.indexOf(rank)).launch(rank.stream()), length);
        } finally {
            graphs.forEach(Device.Graph::close);
        }
    }

    /** Checks what the last timed call gave, and then prints its time in rank 0's process. */
    void report(Result result, CommonOptions common) {
        Verdict verdict = Verdict.of(team, rank -> of(rank).check());
        if (!team.leads()) {
            return;
        }
        verdict.requireRight();
        PlanSummary summary = PlanSummary.of(team.first(), DispatchOptions.defaults());
        if (common.json()) {
            Map<String, Object> fields = summary.fields();
            fields.put("op", workload.op().toString());
            fields.put("bytes", workload.bytes());
            fields.put("in_window", workload.inWindow());
            fields.put("calls_per_step", result.calls());
            fields.put("time_us", BenchCommand.rounded(result.micros()));
            common.printJson(fields);
            return;
        }
        PrintWriter out = common.out();
        String place = workload.inWindow() ? ", in the window" : "";
        PlanSummary.line(out, "op", workload.op() + " of " + workload.bytes() + " bytes of FP32 a rank" + place);
        summary.print(out);
        PlanSummary.line(
                out,
                "time",
                String.format(Locale.ROOT, "%.2f us a call, %d to a step", result.micros(), result.calls()));
        PlanSummary.line(out, "result", "every element matches the reference");
    }

    private Result timeByEvents(Consumer<ExpertGroup> step, int calls) {
        try (CopyProbe probe = new CopyProbe(team)) {
            probe.allocate();
            Stopwatch stopwatch = new EventStopwatch(team, probe::delay);
            stopwatch.time(warmUp, List.of(step));
            return time(stopwatch, step, calls);
        }
    }

    private Result time(Stopwatch stopwatch, Consumer<ExpertGroup> step, int calls) {
        team.run(rank -> of(rank).prepare(seed));
        return new Result(stopwatch.time(steps, List.of(step)).medianMicros(0) / calls, calls);
    }

    private RankCollective of(ExpertGroup rank) {
        return ranks.get(team.indexOf(rank));
    }
}
