package io.ep4j.internal.contract;

import static org.junit.jupiter.api.Assumptions.assumeFalse;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertLayer;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.HandleStep;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.StepKind;
import io.ep4j.internal.contract.harness.SuiteJob;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import net.jqwik.api.Arbitraries;
import net.jqwik.api.Arbitrary;
import net.jqwik.api.Combinators;
import net.jqwik.api.ForAll;
import net.jqwik.api.Property;
import net.jqwik.api.Provide;
import net.jqwik.api.ShrinkingMode;
import net.jqwik.api.lifecycle.BeforeProperty;

/** Seeded properties: any shape, on any target, through any sequence of calls, matches the reference. */
class RandomLayersTest {
    private static final int MAX_TOKENS = 40;
    private static final int LAYERS = 3;

    record Shape(int ranks, int experts, int topK, int hidden, DataType type, DataType idType) {}

    /**
     * One dispatch and combine.
     *
     * @param skipEvery which choices are -1
     * @param hotExperts how many experts get all the tokens
     */
    record Call(List<Integer> tokens, DispatchOptions options, boolean weighted, int skipEvery, int hotExperts) {}

    /**
     * One batch of a model.
     *
     * @param layer which of the group's layers the batch belongs to; 0 stands for none
     * @param kind selects one of the kinds of step that run on the target
     * @param replay whether a handle of the batch also brings other tokens to the same rows
     */
    record ModelCall(Call call, int layer, int kind, int lane, boolean weightsAtCombine, boolean replay) {}

    /**
     * What a model's group has besides its shape.
     *
     * @param maxTokens a counted owned batch may have more tokens, and other batches are cut to this number
     * @param seed seeds the layers' shapes and placements, and the order of the late combines
     */
    record Model(int maxTokens, int spareSlots, long seed) {}

    /** A layer's inputs and placement, and each rank's object for it. The list is null for the group's own shape. */
    private record Layer(InputsBuilder inputsBuilder, PlacementReference placement, List<ExpertLayer> onRanks) {}

    @BeforeProperty
    void needsATarget() {
        assumeFalse(Targets.runnable().isEmpty(), "none of the chosen targets can run here");
    }

    // Shrinking is off: it would repeat a hang, and its timeout, hundreds of times.
    @Property(seed = "20240229", shrinking = ShrinkingMode.OFF)
    void anySequenceOfCallsMatchesTheReference(
            @ForAll("targets") Target target, @ForAll("shapes") Shape shape, @ForAll("calls") List<Call> calls)
            throws Throwable {
        SuiteJob.run("RandomLayersTest on " + target, () -> check(target, shape, calls));
    }

    private static void check(Target target, Shape shape, List<Call> calls) {
        int ranks = target.ranksOr(shape.ranks());
        InputsBuilder inputsBuilder = builderOf(shape, ranks);
        var spec = TestGroup.spec(target, inputsBuilder.tokens(0).build()).maxTokens(MAX_TOKENS);
        try (TestGroup testGroup = TestGroup.open(target, spec, ranks)) {
            for (int i = 0; i < calls.size(); i++) {
                Call call = calls.get(i);
                List<RankStep> steps =
                        testGroup.prepare(inputsOf(call, inputsBuilder.seed(i), MAX_TOKENS), optionsOf(call, target));
                steps.forEach(
                        step -> step.combineOptions = CombineOptions.defaults().withWeighted(call.weighted()));
                testGroup.roundTrip(steps);
            }
        }
    }

    @Property(seed = "20240301", shrinking = ShrinkingMode.OFF)
    void anyMixOfLayersOwnedBatchesAndHandlesMatchesTheReference(
            @ForAll("targets") Target target,
            @ForAll("shapes") Shape shape,
            @ForAll("models") Model model,
            @ForAll("modelCalls") List<ModelCall> calls)
            throws Throwable {
        SuiteJob.run("RandomLayersTest's model on " + target, () -> check(target, shape, model, calls));
    }

    /** A batch with a handle is combined only after all the dispatches, and those combines come in a random order. */
    private static void check(Target target, Shape shape, Model model, List<ModelCall> calls) {
        int ranks = target.ranksOr(Math.min(shape.ranks(), 8));
        var spec = TestGroup.spec(target, builderOf(shape, ranks).tokens(0).build())
                .maxTokens(model.maxTokens())
                .spareSlots(model.spareSlots())
                .lanes(2);
        Random random = new Random(model.seed());
        try (TestGroup testGroup = TestGroup.open(target, spec, ranks)) {
            List<Layer> layers = newLayers(testGroup, shape, model, random);
            List<List<? extends RankStep>> uncombined = new ArrayList<>();
            for (ModelCall call : calls) {
                Layer layer = layers.get(call.layer());
                List<StepKind<?>> kinds = StepKind.all(target);
                StepKind<?> kind = kinds.get(call.kind() % kinds.size());
                int maxTokens = kind == StepKind.COUNTED ? MAX_TOKENS : model.maxTokens();
                Inputs.Stored inputs =
                        inputsOf(call.call(), layer.inputsBuilder().seed(random.nextInt()), maxTokens);
                DispatchOptions options = optionsOf(call.call(), target);
                List<? extends RankStep> steps = layer.onRanks() == null
                        ? testGroup.prepare(kind, inputs, options)
                        : testGroup.prepare(kind, inputs, options, layer.onRanks());
                layer.placement().applyTo(steps);
                boolean weightsAtCombine = call.weightsAtCombine() && options.layout() != Layout.TOKEN;
                for (RankStep step : steps) {
                    step.lane = step.group.lane(call.lane());
                    if (weightsAtCombine) {
                        step.weighAtCombine();
                    } else {
                        step.combineOptions =
                                step.combineOptions.withWeighted(call.call().weighted());
                    }
                }
                if (kind == StepKind.BORROWED) {
                    testGroup.roundTrip(steps);
                    continue;
                }
                uncombined.add(testGroup.dispatch(steps));
                if (call.replay() && !weightsAtCombine) {
                    Inputs.Stored gradients =
                            layer.inputsBuilder().seed(random.nextInt()).build();
                    List<HandleStep> forward = testGroup.map(rank -> (HandleStep) steps.get(rank.rank()));
                    uncombined.add(testGroup.dispatch(testGroup.prepareReplay(forward, gradients)));
                }
            }
            Collections.shuffle(uncombined, random);
            for (List<? extends RankStep> steps : uncombined) {
                int lane = random.nextInt(2);
                steps.forEach(step -> step.lane = step.group.lane(lane));
                testGroup.combine(steps);
            }
        }
    }

    /** Returns the group's own shape, and then two layers with random shapes and placements. */
    private static List<Layer> newLayers(TestGroup testGroup, Shape shape, Model model, Random random) {
        int ranks = testGroup.ranks().size();
        List<Layer> layers = new ArrayList<>();
        layers.add(new Layer(builderOf(shape, ranks), PlacementReference.current(testGroup), null));
        while (layers.size() < LAYERS) {
            InputsBuilder inputsBuilder = builderOf(shape, ranks)
                    .experts(1 + random.nextInt(shape.experts()))
                    .topK(1 + random.nextInt(shape.topK()))
                    .hidden(1 + random.nextInt(shape.hidden()));
            List<ExpertLayer> layer = testGroup.newLayer(inputsBuilder.tokens(0).build());
            PlacementReference placement = PlacementReference.random(
                    testGroup, layer.get(testGroup.firstLocalRank()).spec(), model.spareSlots(), random.nextInt());
            layers.add(new Layer(inputsBuilder, placement.install(testGroup, layer), layer));
        }
        return layers;
    }

    private static InputsBuilder builderOf(Shape shape, int ranks) {
        return InputsBuilder.ofRanks(ranks)
                .experts(shape.experts())
                .topK(shape.topK())
                .hidden(shape.hidden())
                .type(shape.type())
                .idType(shape.idType());
    }

    private static Inputs.Stored inputsOf(Call call, InputsBuilder inputsBuilder, int maxTokens) {
        return inputsBuilder
                .tokens(call.tokens().stream()
                        .mapToInt(count -> Math.min(count, maxTokens))
                        .toArray())
                .router((token, k, drawn) ->
                        (token + k + drawn + 1) % call.skipEvery() == 0 ? -1 : drawn % call.hotExperts())
                .build();
    }

    private static DispatchOptions optionsOf(Call call, Target target) {
        boolean served = target.layouts().contains(call.options().layout());
        return served ? call.options() : call.options().withLayout(Layout.EXPERT);
    }

    /** Half of the tries are in one island, though few targets are. */
    @Provide
    Arbitrary<Target> targets() {
        List<Target> all = Targets.runnable();
        List<Target> local = all.stream().filter(Target::isOneIsland).toList();
        return Arbitraries.oneOf(Arbitraries.of(all), Arbitraries.of(local.isEmpty() ? all : local));
    }

    @Provide
    Arbitrary<Shape> shapes() {
        return Combinators.combine(
                        Arbitraries.integers().between(1, 9),
                        Arbitraries.integers().between(1, 40),
                        Arbitraries.integers().between(1, 12),
                        Arbitraries.oneOf(Arbitraries.integers().between(1, 600), Arbitraries.of(128, 256, 512)),
                        Arbitraries.of(DataType.BF16, DataType.FP16, DataType.FP32),
                        Arbitraries.of(DataType.INT32, DataType.INT64))
                .as(Shape::new);
    }

    @Provide
    Arbitrary<Model> models() {
        return Combinators.combine(Arbitraries.of(3, 7, 16, MAX_TOKENS), Arbitraries.of(0, 1, 6), Arbitraries.longs())
                .as(Model::new);
    }

    @Provide
    Arbitrary<List<ModelCall>> modelCalls() {
        Arbitrary<Boolean> either = Arbitraries.of(true, false);
        return Combinators.combine(
                        call(),
                        Arbitraries.integers().between(0, LAYERS - 1),
                        Arbitraries.of(0, 1, 2, 2, 3),
                        Arbitraries.of(0, 1),
                        either,
                        either)
                .as(ModelCall::new)
                .list()
                .ofMinSize(2)
                .ofMaxSize(4);
    }

    @Provide
    Arbitrary<List<Call>> calls() {
        return call().list().ofMinSize(1).ofMaxSize(4);
    }

    private static Arbitrary<Call> call() {
        Arbitrary<Boolean> either = Arbitraries.of(true, false);
        Arbitrary<DispatchOptions> options = Combinators.combine(
                        Arbitraries.of(Layout.class),
                        Arbitraries.integers().between(1, 8),
                        either,
                        Arbitraries.of(ScaleFormat.class),
                        either)
                .as((layout, alignment, fp8, format, columnMajor) -> DispatchOptions.defaults()
                        .withLayout(layout)
                        .withExpertAlignment(alignment)
                        .withCastToFp8(fp8)
                        .withScaleFormat(format)
                        .withColumnMajorScales(columnMajor));
        return Combinators.combine(
                        Arbitraries.integers().between(0, MAX_TOKENS).list().ofSize(9),
                        options,
                        either,
                        Arbitraries.of(2, 5, 1000),
                        Arbitraries.of(1, 3, 1000, 1001))
                .as(Call::new);
    }
}
