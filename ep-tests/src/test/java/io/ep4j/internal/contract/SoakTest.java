package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.EpException;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.SuiteJob;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.junit.jupiter.api.Timeout;

/** Long runs leave memory, descriptors and threads flat. {@code soak.steps} and {@code soak.opens} give their length. */
class SoakTest {
    private static final int STEPS = Integer.getInteger("soak.steps", Targets.size(1000, 40));
    private static final int OPENS = Integer.getInteger("soak.opens", 4);
    private static final int SAMPLES = Math.max(2, Math.min(OPENS, 10));
    private static final int DECODE_TOKENS = 16;

    @OnTargets(
            heavy = true,
            paths = {DataPath.FULL, DataPath.PROXY})
    @Timeout(value = 1, unit = TimeUnit.HOURS)
    void stepsOfMixedSizesAndProtocols(Target target) {
        try (TestGroup testGroup = open(target, target.options(ranks(target)))) {
            List<List<RankStep>> ways = everyWay(testGroup, sizes(target));
            List<Tensor> sums = testGroup.map(rank -> rank.allocate(DataType.FP32, 4096));
            LeakDetector leakDetector = new LeakDetector(
                    testGroup.ranks().get(testGroup.firstLocalRank()).device());
            // The first part only warms up.
            for (int part = -1; part < SAMPLES; part++) {
                long seed = Targets.seed() * SAMPLES + part;
                testGroup.run(rank -> run(rank, ways, sums.get(rank.rank()), new SplittableRandom(seed)));
                testGroup.roundTrip(ways.get(new SplittableRandom(seed).nextInt(ways.size())));
                if (part >= 0) {
                    leakDetector.sample();
                }
            }
            leakDetector.assertNoGrowth(STEPS + " steps on " + target);
            ways.forEach(testGroup::roundTrip);
        }
    }

    /** Between threads each open is followed by one that fails, over the proxy after it has taken memory and sockets. */
    @OnTargets(
            heavy = true,
            paths = {DataPath.FULL, DataPath.PROXY})
    @Timeout(value = 1, unit = TimeUnit.HOURS)
    void opensAndCloses(Target target) {
        LeakDetector leakDetector;
        try (TestGroup first = open(target, target.options(ranks(target)))) {
            leakDetector =
                    new LeakDetector(first.ranks().get(first.firstLocalRank()).device());
        }
        GroupOptions failing = target.isOneIsland()
                ? target.options(ranks(target)).with("simulate.hosts", "1")
                : target.options(ranks(target)).with("proxy.transport", "tcp").with("network.ports", "21200,21200");
        for (int part = -1; part < SAMPLES; part++) {
            for (int i = 0; i < OPENS / SAMPLES; i++) {
                try (TestGroup testGroup = open(target, target.options(ranks(target)))) {
                    testGroup.roundTrip(sizes(target).get(2), DispatchOptions.defaults());
                    // One is left for the group to free.
                    testGroup.map(ExpertGroup::newHandle).stream().skip(1).forEach(RoutingHandle::close);
                }
                if (!SuiteJob.isEnabled()) {
                    assertThatExceptionOfType(EpException.class).isThrownBy(() -> open(target, failing));
                }
            }
            if (part >= 0) {
                leakDetector.sample();
            }
        }
        leakDetector.assertNoGrowth(OPENS + " opens on " + target);
    }

    private static void run(ExpertGroup rank, List<List<RankStep>> ways, Tensor sum, SplittableRandom random) {
        for (int i = 0; i < STEPS / SAMPLES; i++) {
            RankStep step = ways.get(random.nextInt(ways.size())).get(rank.rank());
            step.dispatch();
            step.combine();
            if (i % 8 == 0) {
                rank.collectives().allReduce(sum, sum);
                rank.check();
            }
        }
        rank.check();
        rank.metrics().forEach(metric -> metric.value());
    }

    private static List<List<RankStep>> everyWay(TestGroup testGroup, List<Inputs.Stored> sizes) {
        List<List<RankStep>> ways = new ArrayList<>();
        for (Inputs.Stored inputs : sizes) {
            for (DispatchOptions options : testGroup.allVariants()) {
                ways.add(testGroup.prepare(inputs, options.withProtocol(Protocol.THROUGHPUT)));
                if (inputs.maxTokens() <= DECODE_TOKENS) {
                    DispatchOptions decode = options.withProtocol(Protocol.LOW_LATENCY);
                    ways.add(testGroup.prepare(inputs, decode));
                    ways.add(testGroup.prepare(
                            inputs, decode.withLayout(Layout.MASKED).withExpertAlignment(1)));
                }
            }
        }
        return ways;
    }

    private static int ranks(Target target) {
        return target.ranksOr(3);
    }

    private static List<Inputs.Stored> sizes(Target target) {
        return Stream.of(new int[] {96, 40, 70}, new int[] {0, 33, 1}, new int[] {16, 3, 9}, new int[] {1, 0, 0})
                .map(tokens ->
                        InputsBuilder.ofRanks(ranks(target)).tokens(tokens).build())
                .toList();
    }

    private static TestGroup open(Target target, GroupOptions options) {
        GroupSpec.Builder spec = TestGroup.spec(target, sizes(target).get(0))
                .maxDecodeTokens(DECODE_TOKENS)
                .layouts(Layout.values());
        return TestGroup.open(target, spec, ranks(target), options);
    }
}
