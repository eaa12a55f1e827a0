package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.bench.CollectiveOptions.CollectiveWorkload;
import io.ep4j.internal.cli.common.CommonOptions;
import io.ep4j.internal.cli.job.CheckResult;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.internal.cli.job.PlanSummary;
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

    private final JobRanks jobRanks;
    private final CollectiveWorkload collectiveWorkload;
    private final int warmUp;
    private final int steps;
    private final int seed;
    private final List<CollectiveBenchmarkRank> ranks;

    /** The median time of one call, and how many calls each step had. */
    record CallTime(double micros, int calls) {}

    CollectiveBenchmark(JobRanks jobRanks, CollectiveWorkload collectiveWorkload, int warmUp, int steps, int seed) {
        this.jobRanks = jobRanks;
        this.collectiveWorkload = collectiveWorkload;
        this.warmUp = warmUp;
        this.steps = steps;
        this.seed = seed;
        ranks = jobRanks.map(rank -> new CollectiveBenchmarkRank(rank, collectiveWorkload));
        jobRanks.run(rank -> of(rank).prepare(~seed));
    }

    /** Times calls that block, in batches. The warm-up finds their length, and gives the JIT compiler its time. */
    CallTime timeBatches() {
        int calls = jobRanks.map(rank -> {
                    int length = 1;
                    for (int done = 0; done < warmUp; ) {
                        if (of(rank).meanNanosOverRanks(length) < STEP_NANOS && length < MAX_CALLS) {
                            length *= 2;
                        } else {
                            done++;
                        }
                    }
                    return length;
                })
                .get(0);
        return time(new HostClockTimer(jobRanks), rank -> of(rank).call(calls), calls);
    }

    /** Times calls that do not block, each on its own. */
    CallTime timeCalls() {
        return timeByEvents(rank -> of(rank).call(1), 1);
    }

    /** Times calls replayed from a graph of so many for each rank. */
    CallTime timeGraphs(int length) {
        List<Device.Graph> graphs = new ArrayList<>();
        try {
            jobRanks.ranks()
                    .forEach(rank -> graphs.add(rank.device().capture(rank.stream(), () -> of(rank).call(length))));
            return timeByEvents(rank -> graphs.get(jobRanks.indexOf(rank)).launch(rank.stream()), length);
        } finally {
            graphs.forEach(Device.Graph::close);
        }
    }

    /** Checks what the last timed call gave, and then prints its time in rank 0's process. */
    void report(CallTime callTime, CommonOptions common) {
        CheckResult checkResult = CheckResult.of(jobRanks, rank -> of(rank).check());
        if (!jobRanks.hasRankZero()) {
            return;
        }
        checkResult.requireNoMismatch();
        PlanSummary summary = PlanSummary.of(jobRanks.first(), DispatchOptions.defaults());
        if (common.json()) {
            Map<String, Object> fields = summary.fields();
            fields.put("op", collectiveWorkload.op().toString());
            fields.put("bytes", collectiveWorkload.bytes());
            fields.put("in_window", collectiveWorkload.inWindow());
            fields.put("calls_per_step", callTime.calls());
            fields.put("time_us", BenchCommand.rounded(callTime.micros()));
            common.printJson(fields);
            return;
        }
        PrintWriter out = common.out();
        String place = collectiveWorkload.inWindow() ? ", in the window" : "";
        PlanSummary.line(
                out,
                "op",
                collectiveWorkload.op() + " of " + collectiveWorkload.bytes() + " bytes of FP32 a rank" + place);
        summary.print(out);
        PlanSummary.line(
                out,
                "time",
                String.format(Locale.ROOT, "%.2f us a call, %d to a step", callTime.micros(), callTime.calls()));
        PlanSummary.line(out, "result", "every element matches the reference");
    }

    private CallTime timeByEvents(Consumer<ExpertGroup> step, int calls) {
        try (CopyBaseline probe = new CopyBaseline(jobRanks)) {
            probe.allocate();
            StepTimer stepTimer = new EventTimer(jobRanks, probe::delay);
            stepTimer.time(warmUp, List.of(step));
            return time(stepTimer, step, calls);
        }
    }

    private CallTime time(StepTimer stepTimer, Consumer<ExpertGroup> step, int calls) {
        jobRanks.run(rank -> of(rank).prepare(seed));
        return new CallTime(stepTimer.time(steps, List.of(step)).medianMicros(0) / calls, calls);
    }

    private CollectiveBenchmarkRank of(ExpertGroup rank) {
        return ranks.get(jobRanks.indexOf(rank));
    }
}
