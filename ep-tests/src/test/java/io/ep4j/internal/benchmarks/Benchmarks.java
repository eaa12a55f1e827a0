package io.ep4j.internal.benchmarks;

import io.ep4j.internal.device.cuda.CudaProvider;
import io.ep4j.topology.GpuSurvey;
import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.Spec;

/** The command behind {@code tools/benchmarks} and a bundle's {@code bin/benchmarks}. */
@Command(
        name = "benchmarks",
        description = "Runs benchmarks, saves each result at once, and writes tables and charts.",
        sortOptions = false,
        usageHelpWidth = 110)
public final class Benchmarks implements Callable<Integer> {
    private final Path checkout = Path.of(System.getProperty("benchmarks.checkout", "."));

    @Parameters(paramLabel = "PART", description = "Any of ${COMPLETION-CANDIDATES}. Default: all that can run here.")
    private List<BenchmarkPart> parts = List.of();

    @Option(names = "--device", paramLabel = "cpu|cuda", description = "Default: cuda where it can run.")
    private String device;

    @Option(names = "--rounds", paramLabel = "N", description = "Runs everything N times; the tables give medians.")
    private int rounds = 1;

    @Option(names = "--quick", description = "Uses tiny sizes, only to check that everything runs.")
    private boolean quick;

    @Option(names = "--results", paramLabel = "FILE", description = "Default: target/benchmarks/DEVICE.jsonl.")
    private Path results;

    @Option(
            names = "--from",
            paramLabel = "FILE",
            arity = "1..*",
            description = "Uses saved results instead of measuring. The last file that has a table wins.")
    private List<Path> from;

    @Option(
            names = "--page",
            paramLabel = "FILE",
            description = "The page to write the tables into. Default: ${DEFAULT-VALUE}.")
    private Path page = checkout.resolve("target/benchmarks/performance.md");

    @Option(names = "--help", usageHelp = true, description = "Shows this help.")
    private boolean help;

    @Spec
    private CommandSpec command;

    public static void main(String[] args) {
        System.exit(commandLine().execute(args));
    }

    static CommandLine commandLine() {
        return new CommandLine(new Benchmarks()).setExecutionExceptionHandler((e, line, parsed) -> {
            line.getErr().println("benchmarks: " + e);
            return 1;
        });
    }

    @Override
    public Integer call() throws IOException {
        int failures = from == null ? measure() : 0;
        PerformancePage.write(page, BenchmarkResult.tables(from == null ? List.of(results) : from));
        progress("the tables are in " + page);
        return failures == 0 ? 0 : 1;
    }

    private record PlannedTrial(String table, String method, Trial trial) {}

    /** Runs all trials, even after one has failed, and returns how many failed. */
    private int measure() throws IOException {
        device = device != null ? device : new CudaProvider().probe().available() ? "cuda" : "cpu";
        List<PlannedTrial> plannedTrials = planTrials();
        results = results != null ? results : checkout.resolve("target/benchmarks/" + device + ".jsonl");
        Files.createDirectories(results.toAbsolutePath().getParent());
        Files.writeString(results, "");
        int failures = 0;
        long start = System.nanoTime();
        for (int i = 0; i < rounds * plannedTrials.size(); i++) {
            PlannedTrial planned = plannedTrials.get(i % plannedTrials.size());
            Trial trial = planned.trial();
            progress(String.format(
                    Locale.ROOT,
                    "[%d/%d, %.0f s] %s",
                    i + 1,
                    rounds * plannedTrials.size(),
                    (System.nanoTime() - start) / 1e9,
                    trial.command()));
            Map<String, Double> figures;
            try {
                figures = trial.measure().call();
            } catch (Exception e) {
                failures++;
                e.printStackTrace(command.commandLine().getErr());
                continue;
            }
            new BenchmarkResult(planned.table(), planned.method(), trial.row(), trial.command(), figures)
                    .appendTo(results);
            progress(new TreeMap<>(figures)
                    .entrySet().stream()
                            .filter(figure -> figure.getKey().matches(".*_(us|of_copy)|(step|memory)_bytes"))
                            .map(figure -> String.format(Locale.ROOT, "%s %.2f", figure.getKey(), figure.getValue()))
                            .collect(Collectors.joining(", ", "    ", "")));
        }
        progress("the results are in " + results + (failures == 0 ? "" : "; " + failures + " trials failed"));
        return failures;
    }

    private List<PlannedTrial> planTrials() throws IOException {
        require(List.of("cpu", "cuda").contains(device), "--device is " + device + "; give cpu or cuda");
        require(rounds >= 1 && rounds <= 1000, "--rounds is " + rounds + "; give a number from 1 to 1000");
        if (device.equals("cuda")) {
            require(
                    new CudaProvider().probe().available(),
                    new CudaProvider().probe().toString());
        }
        BenchmarkSuite suite = new BenchmarkSuite(device, quick, checkout.toAbsolutePath());
        String machine = machine();
        List<PlannedTrial> plannedTrials = new ArrayList<>();
        for (BenchmarkPart part : parts.isEmpty() ? List.of(BenchmarkPart.values()) : parts) {
            String unavailable = whyUnavailable(part);
            require(unavailable.isEmpty() || parts.isEmpty(), unavailable);
            if (unavailable.isEmpty()) {
                BenchmarkSuite.Trials trials = suite.of(part);
                trials.list()
                        .forEach(trial -> plannedTrials.add(
                                new PlannedTrial(part.table(device), trials.method() + "\n" + machine, trial)));
            } else {
                progress("left out: " + unavailable);
            }
        }
        return plannedTrials;
    }

    private String whyUnavailable(BenchmarkPart part) {
        boolean needsMpi = device.equals("cpu") && (part == BenchmarkPart.MPI || part == BenchmarkPart.ALL_REDUCE);
        if (!part.runsOn(device)) {
            return part + " is not measured on " + device;
        }
        return needsMpi && !Files.exists(checkout.resolve("tools/bench-mpi"))
                ? part + " on the CPU needs tools/bench-mpi, in a checkout"
                : "";
    }

    private String machine() throws IOException {
        String processor;
        try (Stream<String> lines = Files.lines(Path.of("/proc/cpuinfo"))) {
            processor = lines.filter(line -> line.startsWith("model name"))
                    .map(line -> line.substring(line.indexOf(':') + 1).strip())
                    .findFirst()
                    .orElse(System.getProperty("os.arch"));
        }
        GpuSurvey survey = device.equals("cuda") ? new CudaProvider().survey() : GpuSurvey.NONE;
        String gpu = survey.gpus().isEmpty()
                ? ""
                : survey.gpus().size() + " × " + survey.gpus().get(0).name() + " (" + survey.driver() + "), ";
        return gpu + Runtime.getRuntime().availableProcessors() + " CPUs of " + processor + ", Java "
                + Runtime.version().feature() + "." + (quick ? " A quick run: its figures mean nothing." : "");
    }

    private void require(boolean condition, String otherwise) {
        if (!condition) {
            throw new ParameterException(command.commandLine(), otherwise);
        }
    }

    private void progress(String line) {
        PrintWriter err = command.commandLine().getErr();
        err.println(line);
        err.flush();
    }
}
