package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.Arrays;

/** What ids and weights mean, and where the rows go in each layout. */
class RoutingTest {
    @OnTargets
    void everyTokenToOneExpertFitsTheDefaultCapacity(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target)
                        .tokens(17)
                        .router((token, k, drawn) -> k == 0 ? 2L * target.ranks() : -1)
                        .build());
    }

    @OnTargets
    void everyTokenToEveryExpertOfOneRankFitsTheDefaultCapacity(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target)
                        .tokens(17)
                        .router((token, k, drawn) -> k)
                        .build());
    }

    @OnTargets
    void minusOneSkipsAChoiceWhateverItsWeight(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target)
                        .router((token, k, drawn) -> (token >> k & 1) == 0 ? -1 : drawn)
                        .build());
    }

    @OnTargets
    void tokensRoutedNowhereGiveZeros(Target target) {
        Inputs.Stored inputs =
                InputsBuilder.forTarget(target).router((token, k, drawn) -> -1).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                testGroup.runOnEach(testGroup.roundTrip(inputs, options), step -> {
                    assertThat(step.hostBatch.routing().rowCount()).isZero();
                    assertThat(step.downloadResult().floats()).containsOnly(0f);
                });
            }
        }
    }

    @OnTargets
    void anIdTwiceInATokenGivesOneRowWithBothWeights(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target)
                        .topK(4)
                        .router((token, k, drawn) -> k == 1 ? drawn : token % 5)
                        .build());
    }

    @OnTargets
    void int32Ids(Target target) {
        TestGroup.checkAllVariants(
                target,
                InputsBuilder.forTarget(target)
                        .idType(DataType.INT32)
                        .router((token, k, drawn) -> token % 4 == k ? -1 : drawn)
                        .build());
    }

    @OnTargets
    void paddingIsZeroAlsoWhereRowsWereBefore(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target).hidden(136);
        Inputs.Stored full = inputsBuilder.tokens(24).build();
        Inputs.Stored sparse = inputsBuilder.tokens(3, 0).seed(1).build();
        try (TestGroup testGroup =
                TestGroup.open(target, TestGroup.spec(target, full).maxExpertAlignment(128), full.ranks())) {
            for (int alignment : new int[] {2, 7, 128}) {
                for (boolean fp8 : new boolean[] {false, true}) {
                    DispatchOptions options = DispatchOptions.defaults()
                            .withLayout(Layout.EXPERT)
                            .withCastToFp8(fp8)
                            .withColumnMajorScales(fp8 && alignment == 7);
                    testGroup.roundTrip(full, options);
                    testGroup.roundTrip(sparse, options.withExpertAlignment(alignment));
                }
            }
        }
    }

    /** Holds the library to values worked out from the rules, with no reference in between. */
    @OnTargets
    void aWorkedExample(Target target) {
        long[][] ids = {{2, 0}, {1, 1}, {-1, 3}};
        // Any further ranks send and receive nothing.
        int ranks = target.ranksOr(2);
        Inputs.Stored inputs = InputsBuilder.ofRanks(ranks)
                .experts(2 * ranks)
                .topK(2)
                .tokens(Arrays.copyOf(new int[] {3, 2}, ranks))
                .router((token, k, drawn) -> ids[token][k])
                .build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            testGroup.onRank(testGroup.roundTrip(inputs, DispatchOptions.defaults()), 1, step -> {
                var hostRouting = step.hostBatch.routing();
                assertThat(first(3, hostRouting.sourceRanks())).containsExactly(0, 0, 1);
                assertThat(first(3, hostRouting.sourceTokens())).containsExactly(0, 2, 0);
                assertThat(first(4, hostRouting.expertIds())).containsExactly(0, -1, -1, 1, 0, -1, -1, -1);
            });

            DispatchOptions padded =
                    DispatchOptions.defaults().withLayout(Layout.EXPERT).withExpertAlignment(3);
            testGroup.onRank(testGroup.roundTrip(inputs, padded), 0, step -> {
                var hostRouting = step.hostBatch.routing();
                assertThat(hostRouting.rowCount()).isEqualTo(6);
                assertThat(first(6, hostRouting.sourceRanks())).containsExactly(0, 1, -1, 0, 1, -1);
                assertThat(first(6, hostRouting.sourceTokens())).containsExactly(0, 0, -1, 1, 1, -1);
                assertThat(first(6, hostRouting.expertIds())).containsExactly(0, 0, -1, 1, 1, -1);
                assertThat(hostRouting.expertCounts().longs()).containsExactly(2, 2);
                assertThat(hostRouting.expertEnds().longs()).containsExactly(2, 5);
                HostTensor weights = inputs.weights(0);
                assertThat(hostRouting.weights().getFloat(3)).isEqualTo(weights.getFloat(2) + weights.getFloat(3));
            });
        }
    }

    private static long[] first(int rows, HostTensor tensor) {
        return tensor.slice(0, rows).longs();
    }
}
