package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.Footprint;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.Sizing;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** How much a group holds, what happens beyond that, and what memory it takes. */
class CapacityTest {
    private static final int TOKENS = 12;

    @OnTargets
    void aBatchOverCapacityIsRejectedAndOneThatJustFitsIsNot(Target target) {
        int last = target.ranks() - 1;
        int rows = TOKENS * target.ranks();
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target)
                .experts(target.ranks())
                .tokens(TOKENS)
                .router((token, k, drawn) -> k == 0 ? last : -1);
        Inputs.Stored over = inputsBuilder.build();
        Inputs.Stored fits = inputsBuilder.build();
        fits.ids(0).setLong(0, 0);
        try (TestGroup testGroup =
                TestGroup.open(target, TestGroup.spec(target, over).maxReceivedRows(rows - 1), over.ranks())) {
            for (Layout layout : List.of(Layout.TOKEN, Layout.EXPERT)) {
                DispatchOptions options = DispatchOptions.defaults().withLayout(layout);
                assertThat(rejection(testGroup, over, options))
                        .contains("rank " + last + ":", " " + rows, "maxReceivedRows");
                // Padding comes on top of the capacity.
                testGroup.roundTrip(fits, options.withExpertAlignment(7));
            }
        }
    }

    @OnTargets
    void theLowLatencyProtocolTakesMaxDecodeTokens(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target);
        int[] tokens = IntStream.range(0, target.ranks())
                .map(rank -> rank == 1 ? 5 : 4)
                .toArray();
        Inputs.Stored over = inputsBuilder.tokens(tokens).build();
        DispatchOptions decode = DispatchOptions.defaults().withProtocol(Protocol.LOW_LATENCY);
        try (TestGroup testGroup = TestGroup.open(
                target, TestGroup.spec(target, over).maxTokens(TOKENS).maxDecodeTokens(4), over.ranks())) {
            assertThat(rejection(testGroup, over, decode)).contains("rank 1:", "5 tokens", "maxDecodeTokens");
            testGroup.roundTrip(inputsBuilder.tokens(4).build(), decode);
        }
    }

    @OnTargets(heavy = true, paths = DataPath.FULL)
    void whereTheWorstCaseIsLargeTheDefaultIsTwiceARanksShare(Target target) {
        // With every token to one of the 8 ranks, it would receive 512 MiB.
        Inputs.Stored inputs =
                InputsBuilder.ofRanks(8).topK(1).hidden(8192).tokens(1).build();
        var spec = TestGroup.spec(target, inputs)
                .maxTokens(4096)
                .layouts(Layout.TOKEN)
                .rowTypes(DataType.BF16);
        try (TestGroup testGroup = TestGroup.open(target, spec, inputs.ranks())) {
            testGroup.runOnEach(testGroup.prepare(inputs, DispatchOptions.defaults()), step -> {
                step.dispatch();
                try (Dispatched batch = step.batch) {
                    assertThat(batch.rows().size(0)).isBetween(4096L, 2 * 4096L);
                }
            });
        }
    }

    @OnTargets
    void sizingSaysExactlyWhatAGroupTakes(Target target) {
        var spec = TestGroup.spec(
                        target, InputsBuilder.ofRanks(target.ranksWithLanes()).build())
                .lanes(2)
                .channelBytes(1000);
        int[] islands = target.islands(target.ranksWithLanes()).stream()
                .mapToInt(List::size)
                .toArray();
        Footprint predicted = Sizing.of(target.path(), islands)
                .withOptions(target.options(target.ranksWithLanes()))
                .footprint(spec.build());
        try (TestGroup testGroup = TestGroup.open(target, spec, target.ranksWithLanes())) {
            testGroup.run(rank -> assertThat(rank.footprint()).isEqualTo(predicted));
        }
        assertThat(predicted.stagingBytes() == 0).isEqualTo(target.isOneIsland());
    }

    @Test
    void theLargestMaxTokensFitsItsBudgetAndOneMoreDoesNot() {
        long budget = 3L << 30;
        for (Sizing sizing : List.of(Sizing.of(DataPath.FULL, 8), Sizing.of(DataPath.PROXY, 3, 2, 1))) {
            GroupSpec.Builder spec = usualShape();
            int most = sizing.largestMaxTokens(spec.build(), budget);
            assertThat(sizing.footprint(spec.maxTokens(most).build()).totalBytes())
                    .isLessThanOrEqualTo(budget);
            assertThat(sizing.footprint(spec.maxTokens(most + 1).build()).totalBytes())
                    .isGreaterThan(budget);
            assertThat(sizing.largestMaxTokens(spec.build(), 1000)).isZero();
        }
    }

    @Test
    void decodingAtTheUsualShapeTakes32MiBOfWindowsALane() {
        GroupSpec spec = usualShape()
                .layouts(Layout.MASKED)
                .rowTypes(DataType.FP8_E4M3)
                .lanes(2)
                .build();
        assertThat(Sizing.of(DataPath.LOW_LATENCY, 8).footprint(spec).windowBytes())
                .isLessThanOrEqualTo(2 * (32L << 20));
    }

    private static GroupSpec.Builder usualShape() {
        return GroupSpec.builder().experts(256).topK(8).hidden(7168).maxTokens(128);
    }

    /** Returns the error of a dispatch, which every rank must word alike. */
    private static String rejection(TestGroup testGroup, Inputs.Stored inputs, DispatchOptions options) {
        List<RankStep> steps = testGroup.prepare(inputs, options);
        List<String> errors = testGroup.map(rank -> steps.get(rank.rank()).rejectedDispatch());
        assertThat(errors).containsOnly(errors.get(0));
        return errors.get(0);
    }
}
