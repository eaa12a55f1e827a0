package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.EpException;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.ExpectedSum;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.Inputs.RankInputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.DeliveryStep.Delivery;
import io.ep4j.internal.contract.DeliveryStep.Variant;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.UnaryOperator;

/** Routing weights that come at combine, routing without weights, and weights in BF16 and FP16. */
class WeightsAtCombineTest {
    private static final List<DataType> WIDE = List.of(DataType.BF16, DataType.FP16, DataType.FP32);
    private static final int TOP_K = 5;
    private static final List<Variant> EVERY_VARIANT = weighted(Delivery.values());
    private static final List<Variant> BORROWED_AND_OWNED = weighted(Delivery.BORROWED, Delivery.OWNED_FIXED);

    @OnTargets
    void weightsAtCombineReplaceThoseOfTheDispatch(Target target) {
        Inputs.Stored inputs = builder(target).build();
        Inputs.Stored atCombine = withOtherWeights(inputs, DataType.FP32, 1);
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : EVERY_VARIANT) {
                roundTrip(testGroup, DeliveryStep.prepare(testGroup, inputs, variant, passing(atCombine)), atCombine);
            }
        }
    }

    @OnTargets
    void aDispatchNeedsNoWeightsIfTheyComeAtCombine(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            EVERY_VARIANT.forEach(variant -> roundTrip(testGroup, inputs, variant));
        }
    }

    @OnTargets
    void theWeightsMayHaveAnyFloatTypeAndAnyStrides(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (DataType type : WIDE) {
                Inputs.Stored atCombine = withOtherWeights(inputs, type, 1);
                for (Variant variant : BORROWED_AND_OWNED) {
                    Consumer<DeliveryStep> change = passing(atCombine).andThen(step -> {
                        RankStep own = step.rankStep;
                        own.combineOptions = own.combineOptions.withWeights(strided(own, own.combineOptions.weights()));
                    });
                    roundTrip(testGroup, DeliveryStep.prepare(testGroup, inputs, variant, change), atCombine);
                }
            }
        }
    }

    @OnTargets
    void theOutputsMayHaveAnyTypeAndLength(Target target) {
        for (DataType type : WIDE) {
            Inputs.Stored inputs =
                    builder(target).type(type).hidden(3701).tokens(4, 1, 0).build();
            try (TestGroup testGroup = open(target, inputs)) {
                BORROWED_AND_OWNED.forEach(variant -> roundTrip(testGroup, inputs, variant));
            }
        }
    }

    @OnTargets
    void top40WithABias(Target target) {
        InputsBuilder inputsBuilder = builder(target).experts(50).topK(40).hidden(24);
        Inputs.Stored inputs = inputsBuilder.build();
        Inputs.Stored biases = inputsBuilder.seed(1).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : BORROWED_AND_OWNED) {
                Consumer<DeliveryStep> change = passing(inputs).andThen(step -> {
                    RankStep own = step.rankStep;
                    step.routing = Routing.of(own.ids);
                    own.combineOptions = own.combineOptions.withBias(
                            biases.parts().get(own.rank()).tokens().upload(own.group));
                });
                List<DeliveryStep> steps = DeliveryStep.prepare(testGroup, inputs, variant, change);
                DeliveryStep.run(testGroup, steps, DeliveryStep::dispatch, DeliveryStep::combine, step -> {
                    HostTensor result = step.rankStep.downloadResult();
                    for (int token = 0; token < result.size(0); token++) {
                        ExpectedSum expected = new ExpectedSum(inputs.hidden());
                        terms(step.rankStep, token).forEach(term -> expected.add(term.weight(), term.output()));
                        expected.add(1, biases.token(step.rank(), token).floats());
                        expected.check(step.rank(), token, result.row(token));
                    }
                });
            }
        }
    }

    @OnTargets
    void theWeightsFindTheRowsOfReplicas(Target target) {
        Inputs.Stored inputs = builder(target).build();
        Inputs.Stored atCombine = withOtherWeights(inputs, DataType.FP32, 1);
        try (TestGroup testGroup =
                TestGroup.open(target, DeliveryStep.spec(target, inputs).spareSlots(7), inputs.ranks())) {
            PlacementReference placement =
                    PlacementReference.random(testGroup, 7, 1).install(testGroup);
            for (Variant variant : weighted(Delivery.BORROWED)) {
                List<RankStep> steps = testGroup.prepare(inputs, variant.options());
                List<RankStep> placed = placement.applyTo(steps);
                testGroup.runOnEach(placed, step -> passWeights(step, atCombine));
                testGroup.runOnEach(placed, RankStep::dispatch);
                testGroup.runOnEach(placed, RankStep::checkDispatchAndRunExperts);
                testGroup.runOnEach(placed, RankStep::combine);
                testGroup.runOnEach(placed, step -> checkResult(step, withWeightsOf(step.inputs, atCombine)));
            }
        }
    }

    @OnTargets
    void manyTokensInOneBatchAndInRounds(Target target) {
        Inputs.Stored inputs = builder(target).hidden(8).tokens(700, 3, 0, 130).build();
        try (TestGroup testGroup = open(target, inputs)) {
            roundTrip(testGroup, inputs, BORROWED_AND_OWNED.get(0));
            roundTrip(testGroup, inputs, BORROWED_AND_OWNED.get(1));
        }
        GroupSpec.Builder small =
                DeliveryStep.spec(target, inputs).maxTokens(64).maxDecodeTokens(64);
        try (TestGroup testGroup = TestGroup.open(target, small, inputs.ranks())) {
            weighted(Delivery.OWNED_COUNTED).forEach(variant -> roundTrip(testGroup, inputs, variant));
        }
    }

    @OnTargets
    void aHandleCombinesWithOtherWeightsEachTimeAndThenWithItsOwn(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : weighted(Delivery.BORROWED_HANDLE, Delivery.OWNED_FIXED, Delivery.OWNED_COUNTED)) {
                List<DeliveryStep> steps = DeliveryStep.prepare(testGroup, inputs, variant, step -> {});
                DeliveryStep.run(testGroup, steps, DeliveryStep::dispatch);
                for (DataType type : List.of(DataType.BF16, DataType.FP32)) {
                    Inputs.Stored atCombine = withOtherWeights(inputs, type, type.bytes());
                    DeliveryStep.run(
                            testGroup,
                            steps,
                            passing(atCombine),
                            DeliveryStep::combine,
                            step -> checkResult(step.rankStep, atCombine));
                }
                DeliveryStep.run(
                        testGroup,
                        steps,
                        step -> step.rankStep.combineOptions = CombineOptions.defaults(),
                        DeliveryStep::combine,
                        step -> checkResult(step.rankStep, inputs),
                        step -> assertThat(HostTensor.download(step.rankStep.lane, step.outputs)
                                        .bytes())
                                .as("the caller's outputs")
                                .isEqualTo(step.expectedOutputs().bytes()));
            }
        }
    }

    @OnTargets
    void withoutWeightsEachChoiceCountsAsOne(Target target) {
        Inputs.Stored inputs = withWeights(builder(target).build(), part -> {
            HostTensor ones = HostTensor.zeros(DataType.FP32, part.ids().shape());
            float[] values = new float[ones.elements()];
            Arrays.fill(values, 1);
            ones.setFloats(values);
            return ones;
        });
        checkWeightsAtDispatch(target, inputs, step -> {
            assertThat(step.routing.hasWeights()).isTrue();
            step.routing = Routing.of(step.rankStep.ids);
            assertThat(step.routing.hasWeights()).isFalse();
        });
    }

    @OnTargets
    void weightsAtDispatchMayBeBf16OrFp16(Target target) {
        for (DataType type : List.of(DataType.BF16, DataType.FP16)) {
            checkWeightsAtDispatch(target, withOtherWeights(builder(target).build(), type, 1), step -> {
                RankStep own = step.rankStep;
                assertThat(own.weights.type()).isEqualTo(type);
                step.routing = new Routing(own.ids, strided(own, own.weights));
            });
        }
    }

    @OnTargets
    void aGraphReadsTheWeightsAtEveryReplay(Target target) {
        Inputs.Stored first = builder(target).build();
        try (TestGroup testGroup = open(target, first);
                GraphRecorder recorder = new GraphRecorder(testGroup)) {
            for (Variant variant : weighted(Delivery.BORROWED, Delivery.SPLIT, Delivery.OWNED_FIXED)) {
                List<DeliveryStep> steps = DeliveryStep.prepare(testGroup, first, variant, step -> {
                    step.routing = Routing.of(step.rankStep.ids);
                    step.rankStep.combineOptions = CombineOptions.defaults().withWeights(step.rankStep.weights);
                });
                List<Runnable> replays = testGroup.mapOnCallingThread(rank -> recorder.record(rank, rank, () -> {
                    steps.get(rank.rank()).dispatch();
                    steps.get(rank.rank()).combine();
                }));
                for (int seed = 1; seed <= 3; seed++) {
                    Inputs.Stored next = builder(target).seed(seed).build();
                    DeliveryStep.run(
                            testGroup,
                            steps,
                            step -> step.rankStep.load(next),
                            DeliveryStep::loadOutputs,
                            step -> replays.get(step.rank()).run(),
                            step -> checkResult(step.rankStep, next));
                }
            }
        }
    }

    @OnTargets
    void aTokensBitsDoNotDependOnTheRestOfTheBatch(Target target) {
        Inputs.Stored inputs = builder(target).tokens(40, 9).build();
        int first = 6;
        Inputs.Stored few = new Inputs.Stored(
                inputs.experts(),
                inputs.parts().stream()
                        .map(part -> new RankInputs(
                                part.tokens().slice(first, first + 2),
                                null,
                                part.ids().slice(first, first + 2),
                                part.weights().slice(first, first + 2)))
                        .toList());
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : BORROWED_AND_OWNED) {
                List<DeliveryStep> whole = roundTrip(testGroup, inputs, variant);
                DeliveryStep.run(
                        testGroup,
                        roundTrip(testGroup, few, variant),
                        step -> assertThat(resultOf(step).floats())
                                .containsExactly(resultOf(whole.get(step.rank()))
                                        .slice(first, first + 2)
                                        .floats()));
            }
        }
    }

    @OnTargets
    void everyDeliveryGivesTheBitsOfABorrowedBatch(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant borrowed : weighted(Delivery.BORROWED)) {
                List<DeliveryStep> expected = roundTrip(testGroup, inputs, borrowed);
                for (Variant other : EVERY_VARIANT) {
                    if (other.options().equals(borrowed.options()) && !other.equals(borrowed)) {
                        DeliveryStep.run(
                                testGroup,
                                roundTrip(testGroup, inputs, other),
                                step -> assertThat(resultOf(step).floats())
                                        .containsExactly(resultOf(expected.get(step.rank()))
                                                .floats()));
                    }
                }
            }
        }
    }

    /** A partial sum that was rounded to BF16 would be off by far more than this wherever the terms cancel. */
    @OnTargets(paths = DataPath.FULL)
    void inOneIslandTheSumIsRoundedOnce(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : BORROWED_AND_OWNED) {
                DeliveryStep.run(testGroup, roundTrip(testGroup, inputs, variant), step -> {
                    HostTensor result = resultOf(step);
                    for (int token = 0; token < result.size(0); token++) {
                        List<Term> terms = terms(step.rankStep, token);
                        for (int i = 0; i < inputs.hidden(); i++) {
                            double sum = 0;
                            double magnitude = 0;
                            for (Term term : terms) {
                                sum += (double) term.weight() * term.output()[i];
                                magnitude += Math.abs(term.weight() * term.output()[i]);
                            }
                            assertThat(Math.abs(result.row(token).getFloat(i) - sum))
                                    .isLessThanOrEqualTo(0x1p-8 * Math.abs(sum) + 0x1p-20 * magnitude);
                        }
                    }
                });
            }
        }
    }

    @OnTargets
    void weightsThatDoNotFitAreRejectedOnEveryRank(Target target) {
        Inputs.Stored inputs = builder(target).build();
        List<UnaryOperator<Tensor>> faults = List.of(
                weights -> weights.slice(0, 4),
                weights -> Tensor.ofAddress(weights.address(), weights.device(), DataType.FP32, 5, TOP_K - 1),
                weights -> Tensor.ofAddress(weights.address(), weights.device(), DataType.FP32, 5L * TOP_K),
                weights -> Tensor.ofAddress(weights.address(), weights.device(), DataType.INT32, weights.shape()),
                weights -> Tensor.ofAddress(weights.address(), DeviceId.cuda(63), DataType.FP32, weights.shape()));
        try (TestGroup testGroup = open(target, inputs)) {
            for (int i = 0; i < EVERY_VARIANT.size(); i++) {
                UnaryOperator<Tensor> fault = faults.get(i % faults.size());
                assertRejected(
                        testGroup,
                        inputs,
                        EVERY_VARIANT.get(i),
                        step -> step.rank() == 1 ? fault.apply(step.weights) : step.weights,
                        EpException.Code.BAD_ARGUMENT);
                roundTrip(testGroup, inputs, EVERY_VARIANT.get(i));
            }
        }
    }

    @OnTargets
    void allRanksPassWeightsOrNoneDoes(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : weighted(Delivery.BORROWED, Delivery.BORROWED_HANDLE, Delivery.OWNED_COUNTED)) {
                for (boolean onlyOne : new boolean[] {true, false}) {
                    assertRejected(
                            testGroup,
                            inputs,
                            variant,
                            step -> (step.rank() == 1) == onlyOne ? step.weights : null,
                            EpException.Code.OPTIONS_DIFFER);
                }
                roundTrip(testGroup, inputs, variant);
            }
        }
    }

    @OnTargets
    void layoutTokenTakesNoWeightsAtCombine(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : Variant.all()) {
                if (variant.options().layout() == Layout.TOKEN) {
                    String message = assertRejected(
                            testGroup,
                            inputs,
                            variant,
                            step -> step.rank() == 1 ? step.weights : null,
                            EpException.Code.BAD_ARGUMENT);
                    assertThat(message).contains("TOKEN");
                    roundTrip(testGroup, DeliveryStep.prepare(testGroup, inputs, variant, step -> {}), inputs);
                }
            }
        }
    }

    /** Token 2 is routed nowhere, every third token repeats an id, and some choices are skipped. */
    private static InputsBuilder builder(Target target) {
        return InputsBuilder.forTarget(target).topK(TOP_K).tokens(13, 5, 0, 8).router((token, k, drawn) -> {
            if (token == 2 || (token + k) % 4 == 0) {
                return -1;
            }
            return token % 3 == 0 && k % 2 == 1 ? token % 5 : drawn;
        });
    }

    /** Returns the variants of these deliveries in the layouts where combine applies the weights. */
    private static List<Variant> weighted(Delivery... deliveries) {
        return Variant.of(deliveries).stream()
                .filter(variant -> variant.options().layout() != Layout.TOKEN)
                .toList();
    }

    private static TestGroup open(Target target, Inputs.Stored inputs) {
        return TestGroup.open(target, DeliveryStep.spec(target, inputs), inputs.ranks());
    }

    private static Inputs.Stored withWeights(Inputs.Stored inputs, Function<RankInputs, HostTensor> weights) {
        return new Inputs.Stored(
                inputs.experts(),
                inputs.parts().stream()
                        .map(part -> new RankInputs(part.tokens(), null, part.ids(), weights.apply(part)))
                        .toList());
    }

    private static Inputs.Stored withWeightsOf(Inputs.Stored inputs, Inputs.Stored other) {
        return withWeights(inputs, part -> other.weights(inputs.parts().indexOf(part)));
    }

    /** Returns the same tokens and ids with new weights. The weight of a skipped choice is NaN. */
    private static Inputs.Stored withOtherWeights(Inputs.Stored inputs, DataType type, long seed) {
        SplittableRandom random = new SplittableRandom(seed);
        return withWeights(inputs, part -> {
            HostTensor weights = HostTensor.zeros(type, part.ids().shape());
            for (int i = 0; i < weights.elements(); i++) {
                weights.setFloat(i, part.ids().getLong(i) < 0 ? Float.NaN : random.nextFloat(1, 4));
            }
            return weights;
        });
    }

    /** Returns an unaligned copy, which is column-major on even ranks and has gaps between its rows on odd ranks. */
    private static Tensor strided(RankStep step, Tensor weights) {
        return step.rank() % 2 == 0
                ? step.copyWithStrides(weights, 1, 1, weights.size(0) + 1)
                : step.copyWithStrides(weights, 1, weights.size(1) + 2, 1);
    }

    private static void passWeights(RankStep step, Inputs.Stored atCombine) {
        step.combineOptions = CombineOptions.defaults()
                .withWeights(atCombine.weights(step.rank()).upload(step.group));
    }

    private static Consumer<DeliveryStep> passing(Inputs.Stored atCombine) {
        return step -> passWeights(step.rankStep, atCombine);
    }

    /** Runs and checks a step whose dispatch has no weights, and whose combine has those of the inputs. */
    private static List<DeliveryStep> roundTrip(TestGroup testGroup, Inputs.Stored inputs, Variant variant) {
        Consumer<DeliveryStep> change = passing(inputs).andThen(step -> step.routing = Routing.of(step.rankStep.ids));
        return roundTrip(testGroup, DeliveryStep.prepare(testGroup, inputs, variant, change), inputs);
    }

    private static List<DeliveryStep> roundTrip(TestGroup testGroup, List<DeliveryStep> steps, Inputs.Stored expected) {
        DeliveryStep.run(
                testGroup,
                steps,
                DeliveryStep::dispatch,
                DeliveryStep::combine,
                step -> checkResult(step.rankStep, expected));
        return steps;
    }

    /** Checks that the inputs' weights arrive with a borrowed batch, and that every kind of combine applies them. */
    private static void checkWeightsAtDispatch(Target target, Inputs.Stored inputs, Consumer<DeliveryStep> setRouting) {
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : Variant.all()) {
                DeliveryStep.run(
                        testGroup,
                        DeliveryStep.prepare(testGroup, inputs, variant, setRouting),
                        DeliveryStep::dispatch,
                        step -> {
                            if (!step.delivery.isOwned()) {
                                step.rankStep.checkDispatch(new BatchViews(step.rankStep.batch));
                            }
                        },
                        DeliveryStep::combine,
                        step -> checkResult(step.rankStep, inputs));
            }
        }
    }

    private static void checkResult(RankStep step, Inputs.Stored expected) {
        ExpectedSum.checkLayer(expected, step.rank(), step.options, step.referenceExperts, true, step.downloadResult());
    }

    private static HostTensor resultOf(DeliveryStep step) {
        return step.rankStep.downloadResult();
    }

    /** One choice's part of a sum. The output has been rounded to the output type. */
    @SuppressWarnings("ArrayRecordComponent")
    private record Term(float weight, float[] output) {}

    private static List<Term> terms(RankStep step, int token) {
        HostTensor ids = step.part().ids().row(token);
        float[] x = step.part().tokens().row(token).floats();
        List<Term> terms = new ArrayList<>();
        for (int k = 0; k < ids.elements(); k++) {
            if (ids.getLong(k) >= 0) {
                HostTensor output = HostTensor.zeros(step.result.type(), x.length);
                output.setFloats(step.referenceExperts.apply((int) ids.getLong(k), x));
                terms.add(new Term(step.part().weights().row(token).getFloat(k), output.floats()));
            }
        }
        return terms;
    }

    /**
     * Makes a combine that must be rejected because of rank 1, and returns the error's message.
     *
     * @param weightsOf returns the weights that a rank passes, or null for none
     */
    private static String assertRejected(
            TestGroup testGroup,
            Inputs.Stored inputs,
            Variant variant,
            Function<RankStep, Tensor> weightsOf,
            EpException.Code code) {
        List<DeliveryStep> steps = DeliveryStep.prepare(testGroup, inputs, variant, step -> {
            Tensor weights = weightsOf.apply(step.rankStep);
            if (weights != null) {
                step.rankStep.combineOptions = CombineOptions.defaults().withWeights(weights);
            }
        });
        DeliveryStep.run(testGroup, steps, DeliveryStep::dispatch);
        List<String> errors = testGroup.map(rank -> {
            DeliveryStep step = steps.get(rank.rank());
            BadCallException error = catchThrowableOfType(BadCallException.class, () -> {
                step.combine();
                rank.check();
            });
            assertThat(error)
                    .as("the error of rank %d in %s", rank.rank(), variant)
                    .isNotNull();
            assertThat(error.code()).as(error.getMessage()).isEqualTo(code);
            rank.check();
            for (float value : resultOf(step).floats()) {
                assertThat(value)
                        .as("the result of rank %d in %s", rank.rank(), variant)
                        .isNaN();
            }
            return error.getMessage();
        });
        assertThat(errors).containsOnly(errors.get(0));
        assertThat(errors.get(0)).containsPattern("rank 1\\b").contains("eights");
        return errors.get(0);
    }
}
