package io.ep4j.internal.benchmarks;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.LocalGroup;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/**
 * Times decode steps over the proxy while another thread makes garbage, in a new JVM for each garbage collector.
 *
 * <p>Steps are scheduled at a fixed rate, and each step's latency counts from its scheduled start. If the steps ran
 * back to back instead, a pause of any length would show in only one sample.
 */
@Command(name = "CollectorBenchmark", mixinStandardHelpOptions = true, showDefaultValues = true)
public final class CollectorBenchmark implements Callable<Integer> {
    private static final int OBJECT_BYTES = 256;

    /** One in this many new objects replaces a live object, and so survives collections. */
    private static final int SURVIVOR_EVERY = 10;

    private static final int WARM_UP_SECONDS = 3;

    @Option(names = "--collectors", split = ",", description = "As in -XX:+Use...GC; idle is G1 with no garbage.")
    private List<String> collectors = List.of("idle", "Serial", "Parallel", "G1", "Shenandoah", "Z");

    @Option(names = "--device")
    private String device = "cpu";

    @Option(names = "--transport")
    private String transport = "tcp";

    @Option(names = "--tokens", description = "The tokens of each of the two ranks.")
    private int tokens = 8;

    @Option(names = "--period", description = "Microseconds from one step to the next.")
    private int periodMicros = 2000;

    @Option(names = "--seconds")
    private int seconds = 10;

    @Option(names = "--garbage", description = "MiB allocated each second.")
    private int garbageMebibytes = 256;

    @Option(names = "--live", description = "MiB that stay reachable, in a heap of four times that.")
    private int liveMebibytes = 256;

    @Option(names = "--child", hidden = true)
    private String child;

    @CommandLine.Spec
    private CommandLine.Model.CommandSpec command;

    /** Keeps the JIT from removing the garbage. */
    private volatile byte[] latest;

    private volatile long allocated;

    public static void main(String[] args) {
        System.exit(new CommandLine(new CollectorBenchmark()).execute(args));
    }

    @Override
    public Integer call() throws IOException, InterruptedException {
        if (child != null) {
            measure();
            return 0;
        }
        System.out.printf(
                "Java %s, %d cores, %s over %s%n%n| Collector | Median | 99%% | 99.9%% | Worst | Garbage | Collections |%n"
                        + "|---|---|---|---|---|---|---|%n",
                Runtime.version(), Runtime.getRuntime().availableProcessors(), device, transport);
        int status = 0;
        for (String collector : collectors) {
            List<String> line = new ArrayList<>(List.of(
                    Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                    "-XX:+Use" + (collector.equals("idle") ? "G1" : collector) + "GC",
                    "-Xms" + 4 * liveMebibytes + "m",
                    "-Xmx" + 4 * liveMebibytes + "m",
                    "-XX:+AlwaysPreTouch",
                    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
                    "-cp",
                    System.getProperty("java.class.path"),
                    getClass().getName(),
                    "--child=" + collector));
            line.addAll(command.commandLine().getParseResult().originalArgs());
            Process process = new ProcessBuilder(line).inheritIO().start();
            if (!process.waitFor(seconds + 120L, TimeUnit.SECONDS) || process.exitValue() != 0) {
                process.destroyForcibly();
                System.out.printf("| %s | failed |%n", collector);
                status = 1;
            }
        }
        return status;
    }

    private void measure() {
        GroupSpec spec = GroupSpec.builder()
                .experts(256)
                .topK(8)
                .hidden(7168)
                .maxTokens(tokens)
                .layouts(Layout.TOKEN)
                .build();
        GroupOptions options = GroupOptions.defaults()
                .with("device", device)
                .with("simulate.hosts", "1,1")
                .with("network.backend", "proxy")
                .with("proxy.transport", transport);
        try (LocalGroup local = ExpertGroup.openLocal(spec, 2, options)) {
            List<RankLayer> layers = RankLayer.forEachRank(local, DispatchOptions.defaults());
            byte[][] live = new byte[(int) (((long) liveMebibytes << 20) / OBJECT_BYTES)][];
            Arrays.setAll(live, i -> newObject());
            if (!child.equals("idle")) {
                Thread allocator = new Thread(() -> allocateGarbage(live), "garbage");
                allocator.setDaemon(true);
                allocator.start();
            }
            latencies(local, layers, WARM_UP_SECONDS);
            long bytesBefore = allocated;
            long collectionsBefore = collections();
            long start = System.nanoTime();
            long[] nanos = latencies(local, layers, seconds);
            double elapsed = (System.nanoTime() - start) / 1e9;
            System.out.printf(
                    Locale.ROOT,
                    "| %s | %.2f ms | %.2f ms | %.2f ms | %.2f ms | %.0f MiB/s | %d |%n",
                    child,
                    nanos[nanos.length / 2] / 1e6,
                    nanos[(int) (nanos.length * 0.99)] / 1e6,
                    nanos[(int) (nanos.length * 0.999)] / 1e6,
                    nanos[nanos.length - 1] / 1e6,
                    (allocated - bytesBefore) / elapsed / (1 << 20),
                    collections() - collectionsBefore);
        }
    }

    /**
     * Returns the steps' latencies in ascending order. A latency runs from the step's scheduled start until the last
     * rank has its result.
     */
    private long[] latencies(LocalGroup local, List<RankLayer> layers, int duration) {
        int steps = (int) (duration * 1_000_000L / periodMicros);
        long start = System.nanoTime() + 10_000_000;
        List<long[]> ranks = local.map(group -> {
            RankLayer layer = layers.get(group.rank());
            long[] nanos = new long[steps];
            for (int i = 0; i < steps; i++) {
                long due = start + i * 1000L * periodMicros;
                parkUntil(due);
                layer.combine(layer.dispatch());
                group.check();
                nanos[i] = System.nanoTime() - due;
            }
            return nanos;
        });
        long[] slowest = new long[steps];
        Arrays.setAll(slowest, i -> Math.max(ranks.get(0)[i], ranks.get(1)[i]));
        Arrays.sort(slowest);
        return slowest;
    }

    private void allocateGarbage(byte[][] live) {
        SplittableRandom random = new SplittableRandom(1);
        long perMillisecond = ((long) garbageMebibytes << 20) / 1000 / OBJECT_BYTES;
        for (long due = System.nanoTime(), bytes = 0; ; due += 1_000_000) {
            parkUntil(due);
            for (int i = 0; i < perMillisecond; i++) {
                latest = newObject();
                if (i % SURVIVOR_EVERY == 0) {
                    live[random.nextInt(live.length)] = latest;
                }
            }
            bytes += perMillisecond * OBJECT_BYTES;
            allocated = bytes;
        }
    }

    private static byte[] newObject() {
        int header = 16;
        return new byte[OBJECT_BYTES - header];
    }

    /**
     * Counts collections. A concurrent collector has one bean for its cycles and another for its pauses; only the
     * cycles count.
     */
    private static long collections() {
        return ManagementFactory.getGarbageCollectorMXBeans().stream()
                .filter(collector -> !collector.getName().endsWith("Pauses"))
                .mapToLong(collector -> collector.getCollectionCount())
                .sum();
    }

    private static void parkUntil(long due) {
        while (System.nanoTime() - due < 0) {
            LockSupport.parkNanos(due - System.nanoTime());
        }
    }
}
