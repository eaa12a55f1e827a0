package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.ExpectedSum;
import io.ep4j.internal.cli.reference.HostRouting;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.ExpertInput;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Function;

/** What a combine can do besides its sum: carry the weights' gradients back, and add a bias. */
class CombineExtrasTest {
    private static final CombineOptions PLAIN = CombineOptions.defaults();

    /** Token 2 is routed nowhere, every third token repeats an id, and some choices are skipped. */
    private static InputsBuilder builder(Target target) {
        return InputsBuilder.forTarget(target).topK(5).tokens(13, 5, 0, 20).router((token, k, drawn) -> {
            if (token == 2 || (token + k) % 4 == 0) {
                return -1;
            }
            return token % 3 == 0 && k % 2 == 1 ? token % 5 : drawn;
        });
    }

    @OnTargets
    void weightGradientsComeBackToTheirChoices(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            testGroup
                    .allVariants()
                    .forEach(options ->
                            checkWeightGradients(testGroup, inputs, options, PlacementReference.current(testGroup)));
        }
    }

    @OnTargets
    void weightGradientsComeBackFromReplicasWithTop40(Target target) {
        Inputs.Stored inputs = builder(target).experts(50).topK(40).hidden(24).build();
        try (TestGroup testGroup =
                TestGroup.open(target, TestGroup.spec(target, inputs).spareSlots(7), inputs.ranks())) {
            PlacementReference placementReference =
                    PlacementReference.random(testGroup, 7, 1).install(testGroup);
            testGroup
                    .layoutVariants()
                    .forEach(options -> checkWeightGradients(testGroup, inputs, options, placementReference));
        }
    }

    private static void checkWeightGradients(
            TestGroup testGroup, Inputs.Stored inputs, DispatchOptions options, PlacementReference placementReference) {
        List<RankStep> steps = placementReference.applyTo(testGroup.prepare(inputs, options));
        for (RankStep step : steps) {
            Tensor gradients = nans(step.weights).upload(step.group);
            step.combineOptions = PLAIN.withWeighted(options.castToFp8()).withWeightGradients(gradients);
        }
        testGroup.runOnEach(steps, RankStep::dispatch);
        testGroup.runOnEach(steps, step -> {
            step.checkDispatchAndRunExperts();
            // What belongs to no local expert stays NaN, and must reach no one.
            HostTensor owned = nans(step.batch.weightGradients());
            HostRouting hostRouting = step.hostBatch.routing();
            for (ExpertInput expertInput : ExpertInput.allOf(step.hostBatch)) {
                long expert = placementReference.table().expertsOn(step.rank()).get(expertInput.localExpert());
                long source = hostRouting.sourceRanks().getLong(expertInput.row());
                owned.setFloat(
                        expertInput.weightIndex(),
                        gradient(source, hostRouting.sourceTokens().getLong(expertInput.row()), expert));
            }
            step.lane.copy(owned.view(), step.batch.weightGradients());
        });
        testGroup.runOnEach(steps, RankStep::combine);
        testGroup.runOnEach(steps, step -> {
            step.checkCombine();
            HostTensor ids = inputs.ids(step.rank());
            float[] expected = new float[ids.elements()];
            for (int i = 0; i < expected.length; i++) {
                expected[i] = ids.getLong(i) < 0 ? 0 : gradient(step.rank(), i / inputs.topK(), ids.getLong(i));
            }
            assertThat(HostTensor.download(step.lane, step.combineOptions.weightGradients())
                            .floats())
                    .as("the gradients of rank %d with %s", step.rank(), options)
                    .containsExactly(expected);
        });
    }

    /** Returns a number that tells its arguments apart, and needs most of FP32's bits. */
    private static float gradient(long source, long token, long expert) {
        return (float) (((source * 64 + token) * 64 + expert) * 64 + 1) / -1024;
    }

    private static HostTensor nans(Tensor like) {
        HostTensor nans = HostTensor.zeros(DataType.FP32, like.shape());
        nans.fill((byte) -1);
        return nans;
    }

    @OnTargets
    void aBiasIsAddedOnceInEveryType(Target target) {
        for (DataType type : List.of(DataType.BF16, DataType.FP16, DataType.FP32)) {
            checkBias(target, builder(target).type(type), (step, bias) -> bias);
        }
    }

    @OnTargets
    void aBiasMayBeUnalignedAndStrided(Target target) {
        checkBias(target, builder(target), (step, bias) -> step.copyWithStrides(bias, 1, 203, 1));
    }

    @OnTargets
    void aBiasMayBeTheResult(Target target) {
        checkBias(target, builder(target), (step, bias) -> step.result);
        checkBias(
                target, builder(target).hidden(77), (step, bias) -> step.result = step.copyWithStrides(bias, 3, 79, 1));
    }

    private static void checkBias(
            Target target, InputsBuilder inputsBuilder, BiFunction<RankStep, Tensor, Tensor> locate) {
        Inputs.Stored inputs = inputsBuilder.build();
        Inputs.Stored biases = inputsBuilder.seed(1).build();
        Function<RankStep, HostTensor> biasOf =
                step -> biases.parts().get(step.rank()).tokens();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<RankStep> steps = testGroup.roundTrip(inputs, options);
                List<HostTensor> plain = testGroup.mapOnCallingThread(
                        rank -> steps.get(rank.rank()).downloadResult());
                steps.forEach(step -> step.combineOptions =
                        PLAIN.withBias(locate.apply(step, biasOf.apply(step).upload(step.group))));
                testGroup.runOnEach(steps, step -> {
                    step.dispatch();
                    step.checkDispatchAndRunExperts();
                    step.lane.copy(biasOf.apply(step).view(), step.combineOptions.bias());
                    step.combine();
                    step.group.check();
                });
                for (RankStep step : steps) {
                    HostTensor result = step.downloadResult();
                    for (int token = 0; token < result.size(0); token++) {
                        ExpectedSum expected = new ExpectedSum(inputs.hidden());
                        expected.add(1, plain.get(step.rank()).row(token).floats());
                        expected.add(1, biasOf.apply(step).row(token).floats());
                        expected.check(step.rank(), token, result.row(token));
                    }
                }
                testGroup.onRank(
                        steps,
                        0,
                        step -> assertThat(step.downloadResult().row(2).floats())
                                .as("a token routed nowhere")
                                .containsExactly(biasOf.apply(step).row(2).floats()));
            }
        }
    }

    @OnTargets
    void aBiasOrGradientsThatDoNotFitAreRejectedOnEveryRank(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            assertRejected(testGroup, inputs, step -> PLAIN.withBias(step.result.slice(0, 4)), "bias");
            assertRejected(
                    testGroup, inputs, step -> PLAIN.withBias(step.group.allocate(DataType.FP32, 5, 200)), "bias");
            assertRejected(testGroup, inputs, step -> PLAIN.withWeightGradients(step.weights.slice(0, 4)), "radients");
            assertRejected(testGroup, inputs, step -> PLAIN.withWeightGradients(step.ids), "radients");
            // These fit, but no other rank asks for gradients.
            assertRejected(testGroup, inputs, step -> PLAIN.withWeightGradients(step.weights), "radients");
        }
    }

    private static void assertRejected(
            TestGroup testGroup, Inputs.Stored inputs, Function<RankStep, CombineOptions> bad, String word) {
        List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
        testGroup.onRank(steps, 1, step -> step.combineOptions = bad.apply(step));
        List<String> errors = testGroup.map(rank -> {
            RankStep step = steps.get(rank.rank());
            step.dispatch();
            step.checkDispatchAndRunExperts();
            BadCallException error = catchThrowableOfType(BadCallException.class, () -> {
                step.combine();
                rank.check();
            });
            return error == null ? "no error" : error.getMessage();
        });
        assertThat(errors).containsOnly(errors.get(0));
        assertThat(errors.get(0)).contains("rank 1", word);
        testGroup.roundTrip(inputs, DispatchOptions.defaults());
    }
}
