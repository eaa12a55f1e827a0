package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** How combine sums, and where it takes the outputs from. */
class CombineTest {
    @OnTargets
    void unweightedCombineCountsEachExpertOnce(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<RankStep> steps = testGroup.prepare(inputs, options);
                steps.forEach(
                        step -> step.combineOptions = CombineOptions.defaults().withWeighted(false));
                testGroup.roundTrip(steps);
            }
        }
    }

    /** Odd ranks use the window; of the others, every second brings a strided tensor that stops after its last row. */
    @OnTargets
    void outputsMayBeAnyTensorAndAreLeftUnchanged(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<RankStep> steps = testGroup.prepare(inputs, options);
                testGroup.runOnEach(steps, RankStep::dispatch);
                testGroup.run(rank -> rank.check());
                testGroup.runOnEach(steps, step -> {
                    Tensor own = step.group.allocate(
                            DataType.BF16, step.batch.outputs().shape());
                    if (step.rank() % 4 == 0 && options.layout() != Layout.MASKED) {
                        own = step.copyWithStrides(own.slice(0, step.batch.rowCount()), 1, inputs.hidden() + 3, 1);
                    }
                    if (step.rank() % 2 == 0) {
                        step.combineOptions = CombineOptions.defaults().withOutputs(own);
                    }
                    step.checkDispatchAndRunExperts();
                });
                List<ByteBuffer> before = ownOutputs(steps);
                testGroup.runOnEach(steps, RankStep::combine);
                testGroup.runOnEach(steps, RankStep::checkCombine);
                assertThat(ownOutputs(steps)).isEqualTo(before);
            }
        }
    }

    private static List<ByteBuffer> ownOutputs(List<RankStep> steps) {
        return steps.stream()
                .filter(step -> step.combineOptions.outputs() != null)
                .map(step -> HostTensor.download(step.lane, step.combineOptions.outputs())
                        .bytes())
                .toList();
    }

    /** In BF16, 256 + 1 is 256; in FP32, 256 and four ones make 260, which BF16 can hold. */
    @OnTargets
    void sumsRunInFp32(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target)
                .experts(5 * target.ranks())
                .topK(5)
                .router((token, k, drawn) -> k)
                .build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps =
                    testGroup.prepare(inputs, DispatchOptions.defaults().withLayout(Layout.EXPERT));
            for (RankStep step : steps) {
                step.combineOptions = CombineOptions.defaults().withWeighted(false);
                step.referenceExperts = (expert, token) -> {
                    float[] output = new float[token.length];
                    Arrays.fill(output, expert == 2 ? 256 : 1);
                    return output;
                };
            }
            testGroup.runOnEach(
                    testGroup.roundTrip(steps),
                    step -> assertThat(step.downloadResult().floats()).containsOnly(260f));
        }
    }

    @OnTargets
    void onePlanGivesTheSameBitsOnEveryRun(Target target) {
        // FP32 results show a change in the order of a sum, which rounding to BF16 would mostly hide.
        Inputs.Stored inputs = InputsBuilder.forTarget(target)
                .type(DataType.FP32)
                .topK(8)
                .hidden(72)
                .build();
        List<List<ByteBuffer>> runs = new ArrayList<>();
        for (int opening = 0; opening < 2; opening++) {
            try (TestGroup testGroup = TestGroup.open(target, inputs)) {
                for (int repeat = 0; repeat < 2; repeat++) {
                    runs.add(testGroup.layoutVariants().stream()
                            .flatMap(options -> testGroup.roundTrip(inputs, options).stream())
                            .map(step -> step.downloadResult().bytes())
                            .toList());
                }
            }
        }
        assertThat(runs).containsOnly(runs.get(0));
    }

    @OnTargets
    void aBatchNeedNotBeCombined(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target);
        try (TestGroup testGroup = TestGroup.open(target, inputsBuilder.build())) {
            List<RankStep> dropped = testGroup.prepare(inputsBuilder.seed(1).build(), DispatchOptions.defaults());
            List<RankStep> kept = testGroup.prepare(inputsBuilder.seed(2).build(), DispatchOptions.defaults());
            testGroup.run(rank -> {
                for (int i = 0; i < 5; i++) {
                    dropped.get(rank.rank()).dispatch();
                    dropped.get(rank.rank()).batch.close();
                }
                kept.get(rank.rank()).roundTrip();
            });
        }
    }
}
