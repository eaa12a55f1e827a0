package io.ep4j.internal.cli.run;

import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.internal.cli.CommonOptions;
import io.ep4j.internal.cli.Main;
import io.ep4j.internal.cli.job.JobOptions;
import io.ep4j.internal.cli.job.Launch;
import io.ep4j.internal.cli.job.PlanSummary;
import io.ep4j.internal.cli.job.Team;
import io.ep4j.internal.cli.job.Verdict;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SafetensorsWriter;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code ep run}. */
@Command(name = "run", description = "Runs one MoE layer and checks it against a plain reference.")
public final class RunCommand implements Callable<Integer> {
    private static final int SAMPLE_RANKS = 4;

    @Option(
            names = "--input",
            paramLabel = "FILE",
            description = "Tokens, routing and experts, as safetensors. Default: a small layer on four ranks.")
    private @Nullable Path input;

    @Option(
            names = "--output",
            paramLabel = "FILE",
            description = "Where rank 0 writes every rank's rows and results, as safetensors.")
    private @Nullable Path output;

    @Mixin
    private final JobOptions job = new JobOptions();

    @Mixin
    private final CommonOptions common = new CommonOptions();

    @Override
    public Integer call() {
        Launch launch = new Launch(common, job, Map.of());
        DispatchOptions options = job.dispatchOptions();
        Layer layer = input == null ? Layer.sample(launch.ranksOr(SAMPLE_RANKS)) : LayerFile.read(input);
        Inputs.Stored inputs = layer.inputs();
        if (input != null) {
            launch.requireRanks(input.toString(), inputs.ranks());
        }
        if (output != null && launch.isAlone()) {
            SafetensorsWriter.requireWritable(output);
        }
        long rowsPerToken = options.layout() == Layout.TOKEN
                ? 1
                : Math.min(inputs.topK(), inputs.placement().count(0));
        GroupSpec.Builder spec = job.spec(inputs, inputs.maxTokens())
                .maxReceivedRows(rowsPerToken * inputs.ranks() * inputs.maxTokens());
        return launch.run(spec, inputs.ranks(), team -> run(team, layer, options));
    }

    private int run(Team team, Layer layer, DispatchOptions options) {
        List<RankRun> runs = team.map(rank -> new RankRun(rank, layer, options));
        for (Consumer<RankRun> step :
                List.<Consumer<RankRun>>of(RankRun::dispatch, RankRun::runExperts, RankRun::combine)) {
            team.meetOtherProcesses();
            team.run(rank -> {
                rank.check();
                step.accept(runs.get(team.indexOf(rank)));
            });
        }
        Verdict verdict = Verdict.of(team, rank -> runs.get(team.indexOf(rank)).check());
        RankRun.Figures figures = RankRun.Figures.of(
                team.gather(rank -> runs.get(team.indexOf(rank)).figures()));
        Map<String, HostTensor> tensors = new LinkedHashMap<>();
        if (output != null) {
            team.gather(rank -> runs.get(team.indexOf(rank)).output()).forEach(tensors::putAll);
        }
        PlanSummary summary = PlanSummary.of(team.first(), options);
        boolean leads = team.leads();
        // Closing waits for the peers, who should not have to wait for a file to be written.
        team.close();
        if (leads) {
            if (output != null) {
                Map<String, String> metadata = new LinkedHashMap<>();
                metadata.put("ranks", Integer.toString(summary.plan().ranks()));
                metadata.put("experts", Integer.toString(summary.spec().experts()));
                SafetensorsWriter.write(output, metadata, tensors);
            }
            verdict.requireRight();
            print(summary, figures);
        }
        return Main.DONE;
    }

    private void print(PlanSummary summary, RankRun.Figures figures) {
        if (common.json()) {
            Map<String, Object> fields = summary.fields();
            fields.put("network_row_bytes", figures.networkRowBytes());
            fields.put("dispatch_us", figures.dispatchMicros());
            fields.put("combine_us", figures.combineMicros());
            common.printJson(fields);
            return;
        }
        PrintWriter out = common.out();
        summary.print(out);
        if (figures.networkRowBytes() > 0) {
            PlanSummary.line(out, "", figures.networkRowBytes() + " bytes of rows in the dispatch");
        }
        PlanSummary.line(out, "dispatch", figures.dispatchMicros() + " us (one cold call; 'ep bench' measures speed)");
        PlanSummary.line(out, "combine", figures.combineMicros() + " us");
        PlanSummary.line(out, "result", "matches the reference" + (output == null ? "" : "; written to " + output));
    }
}
