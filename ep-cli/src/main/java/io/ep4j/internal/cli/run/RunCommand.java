package io.ep4j.internal.cli.run;

import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.internal.cli.common.CommonOptions;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.cli.job.CheckResult;
import io.ep4j.internal.cli.job.JobOptions;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.internal.cli.job.PlanSummary;
import io.ep4j.internal.cli.job.RankLauncher;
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
        RankLauncher rankLauncher = new RankLauncher(common, job, Map.of());
        DispatchOptions options = job.dispatchOptions();
        MoeLayer moeLayer = input == null ? MoeLayer.sample(rankLauncher.ranksOr(SAMPLE_RANKS)) : LayerFile.read(input);
        Inputs.Stored inputs = moeLayer.inputs();
        if (input != null) {
            rankLauncher.requireRanks(input.toString(), inputs.ranks());
        }
        if (output != null && rankLauncher.isStandalone()) {
            SafetensorsWriter.requireWritable(output);
        }
        long rowsPerToken = options.layout() == Layout.TOKEN
                ? 1
                : Math.min(inputs.topK(), inputs.placement().count(0));
        GroupSpec.Builder spec = job.spec(inputs, inputs.maxTokens())
                .maxReceivedRows(rowsPerToken * inputs.ranks() * inputs.maxTokens());
        return rankLauncher.run(spec, inputs.ranks(), jobRanks -> run(jobRanks, moeLayer, options));
    }

    private int run(JobRanks jobRanks, MoeLayer moeLayer, DispatchOptions options) {
        List<LayerRunner> runs = jobRanks.map(rank -> new LayerRunner(rank, moeLayer, options));
        for (Consumer<LayerRunner> step :
                List.<Consumer<LayerRunner>>of(LayerRunner::dispatch, LayerRunner::runExperts, LayerRunner::combine)) {
            jobRanks.processBarrier();
            jobRanks.run(rank -> {
                rank.check();
                step.accept(runs.get(jobRanks.indexOf(rank)));
            });
        }
        CheckResult checkResult = CheckResult.of(
                jobRanks, rank -> runs.get(jobRanks.indexOf(rank)).check());
        LayerRunner.Measurements measurements = LayerRunner.Measurements.of(
                jobRanks.gather(rank -> runs.get(jobRanks.indexOf(rank)).measurements()));
        Map<String, HostTensor> tensors = new LinkedHashMap<>();
        if (output != null) {
            jobRanks.gather(rank -> runs.get(jobRanks.indexOf(rank)).output()).forEach(tensors::putAll);
        }
        PlanSummary summary = PlanSummary.of(jobRanks.first(), options);
        boolean leads = jobRanks.hasRankZero();
        // Closing waits for the peers, who should not have to wait for a file to be written.
        jobRanks.close();
        if (leads) {
            if (output != null) {
                Map<String, String> metadata = new LinkedHashMap<>();
                metadata.put("ranks", Integer.toString(summary.plan().ranks()));
                metadata.put("experts", Integer.toString(summary.spec().experts()));
                SafetensorsWriter.write(output, metadata, tensors);
            }
            checkResult.requireNoMismatch();
            print(summary, measurements);
        }
        return ExitStatus.DONE;
    }

    private void print(PlanSummary summary, LayerRunner.Measurements measurements) {
        if (common.json()) {
            Map<String, Object> fields = summary.fields();
            fields.put("network_row_bytes", measurements.networkRowBytes());
            fields.put("dispatch_us", measurements.dispatchMicros());
            fields.put("combine_us", measurements.combineMicros());
            common.printJson(fields);
            return;
        }
        PrintWriter out = common.out();
        summary.print(out);
        if (measurements.networkRowBytes() > 0) {
            PlanSummary.line(out, "", measurements.networkRowBytes() + " bytes of rows in the dispatch");
        }
        PlanSummary.line(
                out, "dispatch", measurements.dispatchMicros() + " us (one cold call; 'ep bench' measures speed)");
        PlanSummary.line(out, "combine", measurements.combineMicros() + " us");
        PlanSummary.line(out, "result", "matches the reference" + (output == null ? "" : "; written to " + output));
    }
}
