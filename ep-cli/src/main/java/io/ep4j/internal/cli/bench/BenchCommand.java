package io.ep4j.internal.cli.bench;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.internal.cli.BadInputException;
import io.ep4j.internal.cli.CommonOptions;
import io.ep4j.internal.cli.Main;
import io.ep4j.internal.cli.bench.CollectiveOptions.Workload;
import io.ep4j.internal.cli.job.JobOptions;
import io.ep4j.internal.cli.job.Launch;
import io.ep4j.internal.cli.job.PlanSummary;
import io.ep4j.internal.cli.job.Team;
import io.ep4j.internal.cli.reference.Placement;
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
        Optional<Workload> workload = collective.workload();
        checkOptions();
        Launch launch = new Launch(common, job, sms == null ? Map.of() : Map.of("sms", sms.toString()));
        DispatchOptions options = job.dispatchOptions();
        int ranks = launch.ranksOr(DEFAULT_RANKS);
        if (workload.isPresent()) {
            return launch.run(workload.get().spec(), ranks, team -> run(team, workload.get(), byEvents(launch, team)));
        }
        RandomInputs inputs = new RandomInputs(new Placement(experts, ranks), topK, hidden, tokens, skew, seed);
        Traffic traffic = Traffic.of(inputs, options);
        return launch.run(
                job.spec(inputs, tokens).maxReceivedRows(traffic.mostRows()),
                ranks,
                team -> run(team, inputs, traffic, byEvents(launch, team)));
    }

    private void checkOptions() {
        JobOptions.inRange("--experts", experts, 1, 1 << 16);
        JobOptions.inRange("--top-k", topK, 1, Math.min(experts, 128));
        JobOptions.inRange("--hidden", hidden, 1, 1 << 20);
        JobOptions.inRange("--tokens", tokens, 1, 1 << 22);
        HostTensor.requireFits(DataType.BF16, tokens, hidden);
        JobOptions.inRange("--steps", steps, 1, MAX_STEPS);
        JobOptions.inRange("--warm-up", warmUp, 1, MAX_STEPS);
        if (graph != null) {
            JobOptions.inRange("--graph", graph, 1, 1000);
        }
        if (!(skew >= 0 && skew <= MAX_SKEW)) {
            throw new BadInputException("--skew is " + skew + "; give a number from 0 to " + MAX_SKEW);
        }
    }

    /** Returns whether the team's calls do not block, which graphs need. */
    private boolean byEvents(Launch launch, Team team) {
        // In lockstep a call waits for the other ranks' threads, on a GPU too.
        boolean byEvents =
                team.first().device().asynchronous() && !launch.config().getBoolean("debug.lockstep");
        if (graph != null && !byEvents) {
            throw new BadInputException("--graph needs calls that do not block, and these ranks run on "
                    + team.first().device().id() + "; use --device cuda without debug.lockstep, or leave it out");
        }
        return byEvents;
    }

    private int run(Team team, Workload workload, boolean byEvents) {
        CollectiveBenchmark benchmark = new CollectiveBenchmark(team, workload, warmUp, steps, seed);
        if (graph != null) {
            benchmark.report(benchmark.timeGraphs(graph), common);
        } else {
            benchmark.report(byEvents ? benchmark.timeCalls() : benchmark.timeBatches(), common);
        }
        return Main.DONE;
    }

    private int run(Team team, RandomInputs inputs, Traffic traffic, boolean byEvents) {
        try (CopyProbe probe = new CopyProbe(team)) {
            Stopwatch stopwatch = byEvents ? new EventStopwatch(team, probe::delay) : new HostStopwatch(team);
            Benchmark benchmark = new Benchmark(team, stopwatch, inputs, job.dispatchOptions(), warmUp, steps);
            probe.allocate();
            CopyProbe.Rate copy = probe.measure(stopwatch);
            Benchmark.Times times = benchmark.timeCalls();
            Double step = graph == null ? null : benchmark.timeGraphs(graph);
            if (team.leads()) {
                benchmark.verdict().requireRight();
                print(PlanSummary.of(team.first(), job.dispatchOptions()), traffic, copy, times, step);
            }
        }
        return Main.DONE;
    }

    private void print(
            PlanSummary summary, Traffic traffic, CopyProbe.Rate copy, Benchmark.Times times, @Nullable Double step) {
        double dispatchShare = copy.shareOf(traffic.dispatchBytes(), times.dispatchMicros());
        double combineShare = copy.shareOf(traffic.combineBytes(), times.combineMicros());
        if (common.json()) {
            Map<String, Object> fields = summary.fields();
            fields.put("devices", copy.devices());
            fields.put("dispatch_bytes", traffic.dispatchBytes());
            fields.put("combine_bytes", traffic.combineBytes());
            fields.put("dispatch_us", rounded(times.dispatchMicros()));
            fields.put("combine_us", rounded(times.combineMicros()));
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
                out, "dispatch", String.format(Locale.ROOT, speed, times.dispatchMicros(), 100 * dispatchShare));
        PlanSummary.line(out, "combine", String.format(Locale.ROOT, speed, times.combineMicros(), 100 * combineShare));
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
