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

    /** Token 2 is routed nowhere, every third token repeats an id, and slots are skipped here and there. */
    private static InputsBuilder recipe(Target target) {
        return InputsBuilder.forTarget(target).topK(5).tokens(13, 5, 0, 20).router((token, slot, drawn) -> {
            if (token == 2 || (token + slot) % 4 == 0) {
                return -1;
            }
            return token % 3 == 0 && slot % 2 == 1 ? token % 5 : drawn;
        });
    }

    @OnTargets
    void weightGradientsComeBackToTheirSlots(Target target) {
        Inputs.Stored inputs = recipe(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            testGroup
                    .allVariants()
                    .forEach(options ->
                            checkWeightGradients(testGroup, inputs, options, PlacementReference.current(testGroup)));
        }
    }

    @OnTargets
    void weightGradientsComeBackFromReplicasWithTop40(Target target) {
        Inputs.Stored inputs = recipe(target).experts(50).topK(40).hidden(24).build();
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
        for (RankStep rankStep : steps) {
            Tensor gradients = nans(rankStep.weights).upload(rankStep.group);
            rankStep.combineOptions = PLAIN.withWeighted(options.castToFp8()).withWeightGradients(gradients);
        }
        testGroup.runOnEach(steps, RankStep::dispatch);
        testGroup.runOnEach(steps, rankStep -> {
            rankStep.checkDispatchAndRunExperts();
            // What belongs to no local expert stays NaN, and must reach no one.
            HostTensor owned = nans(rankStep.batch.weightGradients());
            HostRouting hostRouting = rankStep.hostBatch.routing();
            for (ExpertInput expertInput : ExpertInput.allOf(rankStep.hostBatch)) {
                long expert =
                        placementReference.table().expertsOn(rankStep.rank()).get(expertInput.localExpert());
                long source = hostRouting.sourceRanks().getLong(expertInput.row());
                owned.setFloat(
                        expertInput.weightIndex(),
                        gradient(source, hostRouting.sourceTokens().getLong(expertInput.row()), expert));
            }
            rankStep.lane.copy(owned.view(), rankStep.batch.weightGradients());
        });
        testGroup.runOnEach(steps, RankStep::combine);
        testGroup.runOnEach(steps, rankStep -> {
            rankStep.checkCombine();
            HostTensor ids = inputs.ids(rankStep.rank());
            float[] expected = new float[ids.elements()];
            for (int i = 0; i < expected.length; i++) {
                expected[i] = ids.getLong(i) < 0 ? 0 : gradient(rankStep.rank(), i / inputs.topK(), ids.getLong(i));
            }
            assertThat(HostTensor.download(rankStep.lane, rankStep.combineOptions.weightGradients())
                            .floats())
                    .as("the gradients of rank %d with %s", rankStep.rank(), options)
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
            checkBias(target, recipe(target).type(type), (rankStep, bias) -> bias);
        }
    }

    @OnTargets
    void aBiasMayBeUnalignedAndStrided(Target target) {
        checkBias(target, recipe(target), (rankStep, bias) -> rankStep.copyWithStrides(bias, 1, 203, 1));
    }

    @OnTargets
    void aBiasMayBeTheResult(Target target) {
        checkBias(target, recipe(target), (rankStep, bias) -> rankStep.result);
        checkBias(
                target,
                recipe(target).hidden(77),
                (rankStep, bias) -> rankStep.result = rankStep.copyWithStrides(bias, 3, 79, 1));
    }

    private static void checkBias(
            Target target, InputsBuilder inputsBuilder, BiFunction<RankStep, Tensor, Tensor> place) {
        Inputs.Stored inputs = inputsBuilder.build();
        Inputs.Stored biases = inputsBuilder.seed(1).build();
        Function<RankStep, HostTensor> biasOf =
                rankStep -> biases.parts().get(rankStep.rank()).tokens();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<RankStep> steps = testGroup.roundTrip(inputs, options);
                List<HostTensor> plain = testGroup.mapOnCallingThread(
                        rank -> steps.get(rank.rank()).downloadResult());
                steps.forEach(rankStep -> rankStep.combineOptions = PLAIN.withBias(
                        place.apply(rankStep, biasOf.apply(rankStep).upload(rankStep.group))));
                testGroup.runOnEach(steps, rankStep -> {
                    rankStep.dispatch();
                    rankStep.checkDispatchAndRunExperts();
                    rankStep.lane.copy(biasOf.apply(rankStep).view(), rankStep.combineOptions.bias());
                    rankStep.combine();
                    rankStep.group.check();
                });
                for (RankStep rankStep : steps) {
                    HostTensor result = rankStep.downloadResult();
                    for (int token = 0; token < result.size(0); token++) {
                        ExpectedSum expected = new ExpectedSum(inputs.hidden());
                        expected.add(1, plain.get(rankStep.rank()).row(token).floats());
                        expected.add(1, biasOf.apply(rankStep).row(token).floats());
                        expected.check(rankStep.rank(), token, result.row(token));
                    }
                }
                testGroup.onRank(
                        steps,
                        0,
                        rankStep -> assertThat(rankStep.downloadResult().row(2).floats())
                                .as("a token routed nowhere")
                                .containsExactly(biasOf.apply(rankStep).row(2).floats()));
            }
        }
    }

    @OnTargets
    void aBiasOrGradientsThatDoNotFitAreRefusedOnEveryRank(Target target) {
        Inputs.Stored inputs = recipe(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            assertRefused(testGroup, inputs, rankStep -> PLAIN.withBias(rankStep.result.slice(0, 4)), "bias");
            assertRefused(
                    testGroup,
                    inputs,
                    rankStep -> PLAIN.withBias(rankStep.group.allocate(DataType.FP32, 5, 200)),
                    "bias");
            assertRefused(
                    testGroup, inputs, rankStep -> PLAIN.withWeightGradients(rankStep.weights.slice(0, 4)), "radients");
            assertRefused(testGroup, inputs, rankStep -> PLAIN.withWeightGradients(rankStep.ids), "radients");
            // These fit, but no other rank asks for gradients.
            assertRefused(testGroup, inputs, rankStep -> PLAIN.withWeightGradients(rankStep.weights), "radients");
        }
    }

    private static void assertRefused(
            TestGroup testGroup, Inputs.Stored inputs, Function<RankStep, CombineOptions> bad, String word) {
        List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
        testGroup.onRank(steps, 1, rankStep -> rankStep.combineOptions = bad.apply(rankStep));
        List<String> errors = testGroup.map(rank -> {
            RankStep rankStep = steps.get(rank.rank());
            rankStep.dispatch();
            rankStep.checkDispatchAndRunExperts();
            BadCallException error = catchThrowableOfType(BadCallException.class, () -> {
                rankStep.combine();
                rank.check();
            });
            return error == null ? "no error" : error.getMessage();
        });
        assertThat(errors).containsOnly(errors.get(0));
        assertThat(errors.get(0)).contains("rank 1", word);
        testGroup.roundTrip(inputs, DispatchOptions.defaults());
    }
}
