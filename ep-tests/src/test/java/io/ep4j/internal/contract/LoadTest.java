package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.ExpertPlacement;
import io.ep4j.Layout;
import io.ep4j.Load;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.RandomInputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.LongSummaryStatistics;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;

/** The running totals, and the balancer that turns them into a table. */
class LoadTest {
    private static final long HELD_MILLIS = 120;

    @OnTargets
    void tokensPerExpertAreExactOverLanesAndSwaps(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.ofRanks(target.ranksWithLanes())
                .hidden(24)
                .router((token, k, drawn) -> drawn == token ? -1 : drawn);
        var spec = TestGroup.spec(target, inputsBuilder.build())
                .spareSlots(target.ranksWithLanes())
                .lanes(2);
        try (TestGroup testGroup = TestGroup.open(target, spec, target.ranksWithLanes())) {
            long[] expected = new long[inputsBuilder.build().experts()];
            assertTokens(testGroup, expected);
            PlacementReference placementReference = PlacementReference.current(testGroup);
            for (int round = 0; round < 2 * testGroup.layoutVariants().size(); round++) {
                Inputs.Stored inputs = inputsBuilder.seed(round).build();
                List<RankStep> steps = placementReference.applyTo(
                        testGroup.prepare(inputs, testGroup.layoutVariants().get(round / 2)));
                for (RankStep step : steps) {
                    step.lane = step.group.lane(round % 2);
                }
                ExpertGroup first = testGroup.ranks().get(testGroup.firstLocalRank());
                Load before = first.load();
                testGroup.roundTrip(steps);
                long[] added = tokensPerExpert(inputs);
                assertThat(first.load().since(before).tokensPerExpert()).isEqualTo(boxed(added));
                Arrays.setAll(expected, expert -> expected[expert] + added[expert]);
                assertTokens(testGroup, expected);
                if (round % 2 == 1) {
                    placementReference = PlacementReference.random(testGroup, target.ranksWithLanes(), round)
                            .install(testGroup);
                    assertTokens(testGroup, expected);
                }
            }
        }
    }

    @OnTargets
    void aRejectedBatchDoesNotCount(Target target) {
        Inputs.Stored good = InputsBuilder.forTarget(target).build();
        Inputs.Stored bad = InputsBuilder.forTarget(target).build();
        bad.ids(1).setLong(7, -2);
        try (TestGroup testGroup = TestGroup.open(target, good)) {
            testGroup.runOnEach(testGroup.prepare(bad, DispatchOptions.defaults()), RankStep::rejectedDispatch);
            testGroup.roundTrip(good, DispatchOptions.defaults());
            assertTokens(testGroup, tokensPerExpert(good));
        }
    }

    @OnTargets
    void aRankThatIsHeldBackShowsInItsPeersWaits(Target target) {
        int ranks = target.ranksOr(4);
        int late = ranks / 2;
        Inputs.Stored inputs = InputsBuilder.ofRanks(ranks).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.roundTrip(inputs, DispatchOptions.defaults());
            List<Load> before = testGroup.map(ExpertGroup::load);
            testGroup.callWithLateRank(
                    late,
                    HELD_MILLIS,
                    rank -> {
                        steps.get(rank.rank()).dispatch();
                        rank.check();
                        steps.get(rank.rank()).batch.close();
                    },
                    // The rank is inside its call, and reading must not wait for that.
                    (rank, left) -> assertThat(rank.load().tokensPerExpert())
                            .isEqualTo(before.get(rank.rank()).tokensPerExpert()));
            testGroup.ranks().stream().filter(rank -> rank.rank() != late).forEach(rank -> {
                List<Long> waits = rank.load().since(before.get(rank.rank())).waitNanosPerRank();
                assertThat(waits).hasSize(ranks).allMatch(nanos -> nanos >= 0);
                assertThat(waits.get(late))
                        .as("rank %d's waits, %s", rank.rank(), waits)
                        .isGreaterThan(TimeUnit.MILLISECONDS.toNanos(HELD_MILLIS / 4))
                        .isEqualTo(Collections.max(waits));
            });
        }
    }

    @OnTargets(paths = DataPath.FULL)
    void theBalancerEvensOutZipfRouting(Target target) {
        int ranks = 8;
        int tokens = 512;
        RandomInputs zipf = new RandomInputs(new ContiguousPlacement(256, ranks), 8, 8, 2 * tokens, 1, Targets.seed());
        // The table comes from one batch, and is judged on the next.
        Inputs.Stored first = batchOf(zipf, 0, tokens);
        Inputs.Stored next = batchOf(zipf, tokens, 2 * tokens);
        DispatchOptions options = DispatchOptions.defaults().withLayout(Layout.EXPERT);
        try (TestGroup testGroup =
                TestGroup.open(target, TestGroup.spec(target, first).spareSlots(32), ranks)) {
            double before = busiestOverMean(
                    testGroup,
                    testGroup.roundTrip(
                            PlacementReference.current(testGroup).applyTo(testGroup.prepare(first, options))));
            testGroup.run(rank -> rank.setPlacement(
                    ExpertPlacement.balanced(rank.spec(), ranks, rank.load().tokensPerExpert())));
            double after = busiestOverMean(
                    testGroup,
                    testGroup.roundTrip(
                            PlacementReference.current(testGroup).applyTo(testGroup.prepare(next, options))));
            System.out.printf(
                    Locale.ROOT,
                    "%s: the busiest rank's rows fell from %.3f to %.3f of the mean%n",
                    target,
                    before,
                    after);
            assertThat(before).isGreaterThan(1.1);
            assertThat(after).isLessThanOrEqualTo(1.1);
        }
    }

    private static Inputs.Stored batchOf(RandomInputs all, int from, int to) {
        return new Inputs.Stored(
                all.placement().experts(),
                IntStream.range(0, all.ranks())
                        .mapToObj(all::part)
                        .map(rankInputs -> new Inputs.RankInputs(
                                rankInputs.tokens().slice(from, to),
                                null,
                                rankInputs.ids().slice(from, to),
                                rankInputs.weights().slice(from, to)))
                        .toList());
    }

    private static double busiestOverMean(TestGroup testGroup, List<RankStep> steps) {
        LongSummaryStatistics rows =
                testGroup
                        .map(rank -> (long)
                                steps.get(rank.rank()).hostBatch.routing().rowCount())
                        .stream()
                        .mapToLong(count -> count)
                        .summaryStatistics();
        return rows.getMax() / rows.getAverage();
    }

    /** A token counts once for an expert, however often it names it. */
    private static long[] tokensPerExpert(Inputs.Stored inputs) {
        long[] tokens = new long[inputs.experts()];
        for (Inputs.RankInputs rankInputs : inputs.parts()) {
            for (int token = 0; token < rankInputs.ids().size(0); token++) {
                Arrays.stream(rankInputs.ids().row(token).longs())
                        .distinct()
                        .filter(id -> id >= 0)
                        .forEach(id -> tokens[(int) id]++);
            }
        }
        return tokens;
    }

    private static void assertTokens(TestGroup testGroup, long[] expected) {
        testGroup
                .ranks()
                .forEach(rank -> assertThat(rank.load().tokensPerExpert())
                        .as("on rank %d", rank.rank())
                        .isEqualTo(boxed(expected)));
    }

    private static List<Long> boxed(long[] values) {
        return Arrays.stream(values).boxed().toList();
    }
}
