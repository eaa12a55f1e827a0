package io.ep4j.internal.benchmarks;

import io.ep4j.ExpertPlacement;
import io.ep4j.GroupSpec;
import io.ep4j.Rebalance;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.function.ToDoubleFunction;
import java.util.stream.LongStream;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

/** Prints the table of docs/placement.md: what {@link ExpertPlacement#rebalanced} moves, reaches and costs. */
@Command(name = "BalancerBenchmark", mixinStandardHelpOptions = true, showDefaultValues = true)
public final class BalancerBenchmark implements Callable<Integer> {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    private static final int DRIFT_CALLS = 50;

    @Option(names = "--experts")
    private int experts = 256;

    @Option(names = "--spare-slots")
    private int spareSlots = 32;

    @Option(names = "--ranks")
    private int ranks = 32;

    @Option(names = "--seeds")
    private int seeds = 100;

    /** One call, with the slots that {@link ExpertPlacement#balanced} would have changed in its place. */
    private record Sample(int transfers, double peakOverMean, double millis, int changedByBalanced) {}

    private final Map<String, List<Sample>> samples = new LinkedHashMap<>();

    public static void main(String[] args) {
        System.exit(new CommandLine(new BalancerBenchmark()).execute(args));
    }

    @Override
    public Integer call() {
        for (int seed = 0; seed < seeds; seed++) {
            Random random = new Random(seed);
            List<Long> loads = zipf(random);
            ExpertPlacement placement =
                    measure("From the contiguous placement", ExpertPlacement.contiguous(experts, ranks), loads);
            measure("1% of noise", placement, noisy(loads, random));
            loads = zipf(random);
            placement = measure("New hot experts", placement, loads);
            for (int call = 0; call < DRIFT_CALLS; call++) {
                loads = noisy(loads, random);
                placement = measure("Noise that adds up over " + DRIFT_CALLS + " calls", placement, loads);
            }
        }
        System.out.println("| Loads | Transfers | Busiest rank ÷ mean | Time (ms) | Slots that `balanced` changes |");
        System.out.println("|---|---|---|---|---|");
        samples.forEach((name, all) -> System.out.printf(
                "| %s | %s | %s | %s | %s |%n",
                name,
                medianAndWorst(all, "%.0f", Sample::transfers),
                medianAndWorst(all, "%.3f", Sample::peakOverMean),
                medianAndWorst(all, "%.1f", Sample::millis),
                medianAndWorst(all, "%.0f", Sample::changedByBalanced)));
        return 0;
    }

    private ExpertPlacement measure(String name, ExpertPlacement start, List<Long> loads) {
        GroupSpec spec = GroupSpec.builder()
                .experts(experts)
                .spareSlots(spareSlots)
                .topK(1)
                .hidden(8)
                .maxTokens(1)
                .build();
        long before = THREADS.getCurrentThreadCpuTime();
        Rebalance plan = start.rebalanced(spec, loads);
        double millis = (THREADS.getCurrentThreadCpuTime() - before) / 1e6;
        ExpertPlacement balanced = ExpertPlacement.balanced(spec, ranks, loads);
        int changed = 0;
        for (int rank = 0; rank < ranks; rank++) {
            List<Integer> held = balanced.expertsOn(rank);
            for (int slot = 0; slot < held.size(); slot++) {
                changed += start.expertsOn(rank).indexOf(held.get(slot)) == slot ? 0 : 1;
            }
        }
        samples.computeIfAbsent(name, key -> new ArrayList<>())
                .add(new Sample(plan.transfers().size(), peakOverMean(plan.placement(), loads), millis, changed));
        return plan.placement();
    }

    private List<Long> zipf(Random random) {
        List<Long> loads = new ArrayList<>(
                LongStream.rangeClosed(1, experts).mapToObj(i -> 10_000_000 / i).toList());
        Collections.shuffle(loads, random);
        return loads;
    }

    private static List<Long> noisy(List<Long> loads, Random random) {
        return loads.stream()
                .map(load -> Math.round(load * (1 + 0.01 * random.nextGaussian())))
                .toList();
    }

    private double peakOverMean(ExpertPlacement placement, List<Long> loads) {
        int[] replicas = new int[experts];
        placement.expertsByRank().forEach(held -> held.forEach(expert -> replicas[expert]++));
        double[] byRank = placement.expertsByRank().stream()
                .mapToDouble(held -> held.stream()
                        .mapToDouble(expert -> (double) loads.get(expert) / replicas[expert])
                        .sum())
                .toArray();
        return Arrays.stream(byRank).max().orElseThrow()
                / Arrays.stream(byRank).average().orElseThrow();
    }

    private static String medianAndWorst(List<Sample> all, String format, ToDoubleFunction<Sample> figure) {
        double[] sorted = all.stream().mapToDouble(figure).sorted().toArray();
        return String.format(
                Locale.ROOT, format + " / " + format, sorted[sorted.length / 2], sorted[sorted.length - 1]);
    }
}
