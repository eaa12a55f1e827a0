package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.junit.jupiter.api.Assumptions.assumeFalse;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.List;
import java.util.stream.Collectors;

/** How the caller's tensors may lie in memory, and how a batch's do. */
class TensorsTest {
    @OnTargets
    void argumentsMayBeStrided(Target target) {
        checkRelaid(target, InputsBuilder.forTarget(target).hidden(256).build(), 0, 320);
    }

    @OnTargets
    void argumentsMayBeUnaligned(Target target) {
        checkRelaid(target, InputsBuilder.forTarget(target).hidden(256).build(), 1, 259);
    }

    @OnTargets
    void fp8TokensMayBeUnaligned(Target target) {
        checkRelaid(
                target, InputsBuilder.forTarget(target).fp8(ScaleFormat.FP32).build(), 3, 201);
    }

    private static void checkRelaid(Target target, Inputs.Stored inputs, int offset, int stride) {
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            testGroup.runOnEach(steps, step -> {
                Tensor scales = step.tokens.scales();
                Tensor tokens = step.copyWithStrides(step.tokens, offset, stride, 1);
                step.tokens = scales == null ? tokens : tokens.withScales(scales);
                step.ids = step.copyWithStrides(step.ids, offset, inputs.topK() + 2, 1);
                step.weights = step.copyWithStrides(step.weights, offset, inputs.topK() + 1, 1);
                step.result = step.copyWithStrides(step.result, offset, stride, 1);
            });
            for (DispatchOptions options :
                    inputs.type().isWideFloat() ? testGroup.allVariants() : testGroup.layoutVariants()) {
                steps.forEach(step -> step.options = options);
                testGroup.roundTrip(steps);
            }
            // The gaps between the result's rows were allocated as zeros.
            testGroup.onRank(steps, 0, step -> {
                Tensor result = step.result;
                long gap = result.address()
                        + (long) inputs.hidden() * result.type().bytes();
                Tensor gaps = Tensor.ofAddress(
                                gap, result.device(), result.type(), result.size(0) - 1, stride - inputs.hidden())
                        .withStrides(stride, 1);
                assertThat(HostTensor.download(step.lane, gaps).floats()).containsOnly(0f);
            });
        }
    }

    /** A buffer is wrapped, not copied: what it holds at the call is sent, and the result lands in it. */
    @OnTargets
    void cpuRanksTakeDirectBuffersAsTheyAre(Target target) {
        assumeFalse(target.isGpu(), "a GPU's calls take its own memory");
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            RankStep first = steps.get(testGroup.firstLocalRank());
            HostTensor result = HostTensor.zeros(DataType.BF16, first.result.shape());
            first.result = result.view();
            for (RankStep step : steps) {
                step.tokens = step.part().tokens().view();
            }
            inputs.parts().forEach(rankInputs -> rankInputs.tokens().setFloat(0, 42));
            testGroup.roundTrip(steps);
            assertHolds(first, first.result, result);
        }
    }

    @OnTargets
    void callsLeaveTheirArgumentsUnchanged(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.allVariants()) {
                testGroup.runOnEach(testGroup.roundTrip(inputs, options), step -> {
                    assertHolds(step, step.tokens, step.part().tokens());
                    assertHolds(step, step.ids, step.part().ids());
                    assertHolds(step, step.weights, step.part().weights());
                });
            }
        }
    }

    private static void assertHolds(RankStep step, Tensor tensor, HostTensor contents) {
        assertThat(HostTensor.download(step.lane, tensor).bytes()).isEqualTo(contents.bytes());
    }

    @OnTargets
    void aBatchHasFixedAlignedAddressesAndTheCapacitysShape(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target).hidden(203);
        Inputs.Stored large = inputsBuilder.build();
        try (TestGroup testGroup = TestGroup.open(target, large)) {
            for (DispatchOptions options : testGroup.allVariants()) {
                assertThat(describe(testGroup, inputsBuilder.tokens(1, 0).build(), options))
                        .isEqualTo(describe(testGroup, large, options));
            }
        }
    }

    private static List<String> describe(TestGroup testGroup, Inputs.Stored inputs, DispatchOptions options) {
        List<RankStep> steps = testGroup.prepare(inputs, options);
        testGroup.runOnEach(steps, RankStep::dispatch);
        return testGroup.map(rank -> {
            try (Dispatched batch = steps.get(rank.rank()).batch) {
                rank.check();
                Tensor rows = batch.rows();
                assertThat(rows.type()).isEqualTo(options.castToFp8() ? DataType.FP8_E4M3 : inputs.type());
                assertThat(rows.device()).isEqualTo(rank.device().id());
                assertThat(batch.outputs().shape()).isEqualTo(rows.shape());
                assertThat(rows.address() % 16).isZero();
                assertThat(rows.stride(rows.dimensions() - 2) * rows.type().bytes() % 16)
                        .isZero();
                return List.of(rows, batch.outputs(), batch.sourceRanks(), batch.weights(), batch.expertCounts())
                        .stream()
                        .map(tensor -> tensor + " at " + tensor.address())
                        .collect(Collectors.joining(", "));
            }
        });
    }

    @OnTargets(paths = DataPath.LOW_LATENCY)
    void maskedRowsHaveRoomForEveryRanksTokens(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).tokens(5, 2).build();
        try (TestGroup testGroup = TestGroup.open(
                target, TestGroup.spec(target, inputs).maxTokens(9).maxDecodeTokens(7), inputs.ranks())) {
            for (RankStep step :
                    testGroup.roundTrip(inputs, DispatchOptions.defaults().withLayout(Layout.MASKED))) {
                assertThat(step.hostBatch.rows().shape())
                        .containsExactly(step.group.localExperts(), 7L * inputs.ranks(), inputs.hidden());
            }
        }
    }

    @OnTargets
    void aTensorThatTheLayoutOrTypeLacksIsRejected(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            testGroup.runOnEach(testGroup.prepare(inputs, DispatchOptions.defaults()), step -> {
                step.dispatch();
                try (Dispatched batch = step.batch) {
                    assertThatIllegalStateException().isThrownBy(batch::scales);
                    assertThatIllegalStateException().isThrownBy(batch::expertEnds);
                }
            });
        }
    }
}
