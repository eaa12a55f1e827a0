package io.ep4j.internal.cli.bench;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.internal.cli.bench.CollectiveOptions.CollectiveWorkload;
import io.ep4j.internal.cli.common.BadInputException;
import io.ep4j.internal.cli.common.CommonOptions;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.cli.job.JobOptions;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.internal.cli.job.PlanSummary;
import io.ep4j.internal.cli.job.RankLauncher;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.reference.RandomInputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.io.PrintWriter;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code ep bench}. */
@Command(name = "bench", description = "Times dispatch and combine, or a collective, and checks the results.")
public final class BenchCommand implements Callable<Integer> {
    private static final int DEFAULT_RANKS = 2;
    private static final int MAX_STEPS = 1_000_000;
    private static final int MAX_SKEW = 8;
    private static final String DEFAULT = " Default: ${DEFAULT-VALUE}.";

    @Option(names = "--experts", paramLabel = "N", description = "The experts of all ranks." + DEFAULT)
    private int experts = 256;

    @Option(names = "--top-k", paramLabel = "N", description = "The experts of each token." + DEFAULT)
    private int topK = 8;

    @Option(names = "--hidden", paramLabel = "N", description = "A token's BF16 channels." + DEFAULT)
    private int hidden = 7168;

    @Option(names = "--tokens", paramLabel = "N", description = "The tokens of each rank." + DEFAULT)
    private int tokens = 1024;

    @Option(
            names = "--skew",
            paramLabel = "S",
            arity = "0..1",
            fallbackValue = "1",
            description = "Draws the n-th most popular expert in proportion to n^-S. Alone: 1. Default: 0, uniform.")
    private double skew;

    @Option(names = "--seed", paramLabel = "N", description = "Seeds the tokens and the routing." + DEFAULT)
    private int seed = 1;

    @Option(names = "--sms", paramLabel = "N", description = "The SMs of each rank. Default: the library's choice.")
    private @Nullable Integer sms;

    @Option(names = "--steps", paramLabel = "N", description = "The timed steps, or replays of a graph." + DEFAULT)
    private int steps = 20;

    @Option(names = "--warm-up", paramLabel = "N", description = "The steps before those." + DEFAULT)
    private int warmUp = 8;

    @Option(
            names = "--graph",
            paramLabel = "N",
            description = "Also times whole steps, replayed from a CUDA graph of N steps for each rank.")
    private @Nullable Integer graph;

    @Mixin
    private final CollectiveOptions collective = new CollectiveOptions();

    @Mixin
    private final JobOptions job = new JobOptions();

    @Mixin
    private final CommonOptions common = new CommonOptions();

    @Override
    public Integer call() {
        Optional<CollectiveWorkload> workload = collective.workload();
        checkOptions();
        RankLauncher rankLauncher =
                new RankLauncher(common, job, sms == null ? Map.of() : Map.of("sms", sms.toString()));
        DispatchOptions options = job.dispatchOptions();
        int ranks = rankLauncher.ranksOr(DEFAULT_RANKS);
        if (workload.isPresent()) {
            return rankLauncher.run(
                    workload.get().spec(),
                    ranks,
                    jobRanks -> run(jobRanks, workload.get(), byEvents(rankLauncher, jobRanks)));
        }
        RandomInputs inputs =
                new RandomInputs(new ContiguousPlacement(experts, ranks), topK, hidden, tokens, skew, seed);
        StepTraffic stepTraffic = StepTraffic.of(inputs, options);
        return rankLauncher.run(
                job.spec(inputs, tokens).maxReceivedRows(stepTraffic.maxRows()),
                ranks,
                jobRanks -> run(jobRanks, inputs, stepTraffic, byEvents(rankLauncher, jobRanks)));
    }

    private void checkOptions() {
        JobOptions.requireInRange("--experts", experts, 1, 1 << 16);
        JobOptions.requireInRange("--top-k", topK, 1, Math.min(experts, 128));
        JobOptions.requireInRange("--hidden", hidden, 1, 1 << 20);
        JobOptions.requireInRange("--tokens", tokens, 1, 1 << 22);
        HostTensor.requireFits(DataType.BF16, tokens, hidden);
        JobOptions.requireInRange("--steps", steps, 1, MAX_STEPS);
        JobOptions.requireInRange("--warm-up", warmUp, 1, MAX_STEPS);
        if (graph != null) {
            JobOptions.requireInRange("--graph", graph, 1, 1000);
        }
        if (!(skew >= 0 && skew <= MAX_SKEW)) {
            throw new BadInputException("--skew is " + skew + "; give a number from 0 to " + MAX_SKEW);
        }
    }

    /** Returns whether the team's calls do not block, which graphs need. */
    private boolean byEvents(RankLauncher rankLauncher, JobRanks jobRanks) {
        // In lockstep a call waits for the other ranks' threads, on a GPU too.
        boolean byEvents = jobRanks.first().device().asynchronous()
                && !rankLauncher.config().getBoolean("debug.lockstep");
        if (graph != null && !byEvents) {
            throw new BadInputException("--graph needs calls that do not block, and these ranks run on "
                    + jobRanks.first().device().id() + "; use --device cuda without debug.lockstep, or leave it out");
        }
        return byEvents;
    }

    private int run(JobRanks jobRanks, CollectiveWorkload collectiveWorkload, boolean byEvents) {
        CollectiveBenchmark benchmark = new CollectiveBenchmark(jobRanks, collectiveWorkload, warmUp, steps, seed);
        if (graph != null) {
            benchmark.report(benchmark.timeGraphs(graph), common);
        } else {
            benchmark.report(byEvents ? benchmark.timeCalls() : benchmark.timeBatches(), common);
        }
        return ExitStatus.DONE;
    }

    private int run(JobRanks jobRanks, RandomInputs inputs, StepTraffic stepTraffic, boolean byEvents) {
        try (CopyBaseline probe = new CopyBaseline(jobRanks)) {
            StepTimer stepTimer = byEvents ? new EventTimer(jobRanks, probe::delay) : new HostClockTimer(jobRanks);
            LayerBenchmark layerBenchmark =
                    new LayerBenchmark(jobRanks, stepTimer, inputs, job.dispatchOptions(), warmUp, steps);
            probe.allocate();
            CopyBaseline.CopyRate copy = probe.measure(stepTimer);
            LayerBenchmark.MedianTimes medianTimes = layerBenchmark.timeCalls();
            Double step = graph == null ? null : layerBenchmark.timeGraphs(graph);
            if (jobRanks.hasRankZero()) {
                layerBenchmark.verdict().requireNoMismatch();
                print(PlanSummary.of(jobRanks.first(), job.dispatchOptions()), stepTraffic, copy, medianTimes, step);
            }
        }
        return ExitStatus.DONE;
    }

    private void print(
            PlanSummary summary,
            StepTraffic stepTraffic,
            CopyBaseline.CopyRate copy,
            LayerBenchmark.MedianTimes medianTimes,
            @Nullable Double step) {
        double dispatchShare = copy.shareOf(stepTraffic.dispatchBytes(), medianTimes.dispatchMicros());
        double combineShare = copy.shareOf(stepTraffic.combineBytes(), medianTimes.combineMicros());
        if (common.json()) {
            Map<String, Object> fields = summary.fields();
            fields.put("devices", copy.devices());
            fields.put("dispatch_bytes", stepTraffic.dispatchBytes());
            fields.put("combine_bytes", stepTraffic.combineBytes());
            fields.put("dispatch_us", rounded(medianTimes.dispatchMicros()));
            fields.put("combine_us", rounded(medianTimes.combineMicros()));
            fields.put("copy_gbps", rounded(copy.gbps()));
            fields.put("dispatch_of_copy", rounded(dispatchShare));
            fields.put("combine_of_copy", rounded(combineShare));
            if (step != null) {
                fields.put("step_us", rounded(step));
            }
            common.printJson(fields);
            return;
        }
        PrintWriter out = common.out();
        summary.print(out);
        String speed = "%.1f us, %.0f%% of copy";
        PlanSummary.line(out, "copy", String.format(Locale.ROOT, "%.1f GB/s, read plus written", copy.gbps()));
        PlanSummary.line(
                out, "dispatch", String.format(Locale.ROOT, speed, medianTimes.dispatchMicros(), 100 * dispatchShare));
        PlanSummary.line(
                out, "combine", String.format(Locale.ROOT, speed, medianTimes.combineMicros(), 100 * combineShare));
        if (step != null) {
            PlanSummary.line(out, "step", String.format(Locale.ROOT, "%.1f us, in graphs of %d steps", step, graph));
        }
        PlanSummary.line(out, "result", "the rows and tokens sampled match the reference");
    }

    /** Keeps five significant digits. */
    static double rounded(double value) {
        return Double.parseDouble(String.format(Locale.ROOT, "%.5g", value));
    }
}
