package io.ep4j.internal.contract;

import static io.ep4j.internal.contract.harness.StepKind.BORROWED;
import static io.ep4j.internal.contract.harness.StepKind.COUNTED;
import static io.ep4j.internal.contract.harness.StepKind.FIXED_SIZE;
import static io.ep4j.internal.contract.harness.StepKind.KEPT;
import static io.ep4j.topology.DataPath.FULL;
import static io.ep4j.topology.DataPath.PROXY;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import io.ep4j.BadCallException;
import io.ep4j.CombineOptions;
import io.ep4j.DispatchOptions;
import io.ep4j.EpException.Code;
import io.ep4j.ExpertLayer;
import io.ep4j.ExpertPlacement;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.HandleStep;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.RecordedStep;
import io.ep4j.internal.contract.harness.Rejection;
import io.ep4j.internal.contract.harness.StepKind;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** One group serves a whole model. Each layer has its own shape, placement and load. */
class LayersTest {
    private static final int MAX_TOKENS = 9;
    private static final DispatchOptions BY_TOKEN = DispatchOptions.defaults();
    private static final DispatchOptions BY_EXPERT = BY_TOKEN.withLayout(Layout.EXPERT);

    /** The spec's shape. */
    private static InputsBuilder widest(Target target) {
        return InputsBuilder.ofRanks(target.ranksWithLanes())
                .experts(3 * target.ranksWithLanes() + 2)
                .topK(5)
                .hidden(264)
                .tokens(MAX_TOKENS, 4, 0, 7)
                .router((token, k, drawn) -> (token + k) % 7 == 6 ? -1 : drawn);
    }

    private static InputsBuilder middle(Target target) {
        return widest(target).experts(2 * target.ranksWithLanes() + 1).topK(3).hidden(131);
    }

    /** Some rank has no expert of this layer. */
    private static InputsBuilder narrowest(Target target) {
        return widest(target).experts(target.ranksWithLanes() - 1).topK(1).hidden(8);
    }

    private static GroupSpec.Builder spec(Target target) {
        return TestGroup.spec(target, widest(target).build());
    }

    private static TestGroup open(Target target, GroupSpec.Builder spec) {
        return TestGroup.open(target, spec, target.ranksWithLanes());
    }

    @OnTargets
    void aLayerHasItsOwnShapeInEveryLayoutAndKindOfBatch(Target target) {
        try (TestGroup testGroup = open(target, spec(target))) {
            for (InputsBuilder shape : List.of(middle(target), narrowest(target))) {
                Inputs.Stored inputs = shape.build();
                List<ExpertLayer> layer = testGroup.newLayer(inputs);
                testGroup.run(rank -> checkShape(layer.get(rank.rank()), rank.rank(), rank.spec(), inputs));
                for (DispatchOptions options : testGroup.allVariants()) {
                    for (StepKind<?> kind : StepKind.all(target)) {
                        testGroup.roundTrip(testGroup.prepare(kind, inputs, options, layer));
                    }
                }
            }
        }
    }

    private static void checkShape(ExpertLayer layer, int rank, GroupSpec groupSpec, Inputs.Stored inputs) {
        GroupSpec spec = layer.spec();
        assertThat(List.of(spec.experts(), spec.topK(), spec.hidden(), spec.maxTokens()))
                .containsExactly(inputs.experts(), inputs.topK(), inputs.hidden(), groupSpec.maxTokens());
        ContiguousPlacement expected = inputs.placement();
        assertThat(layer.firstExpert()).isEqualTo(expected.first(rank));
        assertThat(layer.localExperts()).isEqualTo(expected.count(rank));
        assertThat(layer.placement()).isEqualTo(ExpertPlacement.contiguous(inputs.experts(), inputs.ranks()));
    }

    /** The reference checks that ids are -1 past the last row, though the window held ids of another width before. */
    @OnTargets
    void switchingBetweenLayersAndProtocolsLeavesNoStaleIds(Target target) {
        var spec = spec(target).maxDecodeTokens(MAX_TOKENS).layouts(Layout.values());
        List<DispatchOptions> variants = new ArrayList<>();
        for (Layout layout : Layout.values()) {
            variants.add(BY_TOKEN.withLayout(layout).withProtocol(Protocol.LOW_LATENCY));
            if (layout != Layout.MASKED && StepKind.all(target).contains(COUNTED)) {
                variants.add(BY_TOKEN.withLayout(layout).withProtocol(Protocol.THROUGHPUT));
            }
        }
        try (TestGroup testGroup = open(target, spec)) {
            List<ExpertLayer> middle = testGroup.newLayer(middle(target).build());
            List<ExpertLayer> narrowest = testGroup.newLayer(narrowest(target).build());
            for (DispatchOptions options : variants) {
                testGroup.roundTrip(widest(target).tokens(MAX_TOKENS).build(), options);
                testGroup.roundTrip(testGroup.prepare(
                        BORROWED, narrowest(target).tokens(2, 0).build(), options, narrowest));
                testGroup.roundTrip(testGroup.prepare(
                        BORROWED, middle(target).tokens(MAX_TOKENS).build(), options, middle));
                testGroup.roundTrip(testGroup.prepare(
                        BORROWED, narrowest(target).tokens(MAX_TOKENS).build(), options, narrowest));
                testGroup.roundTrip(
                        testGroup.prepare(BORROWED, middle(target).tokens(1, 0).build(), options, middle));
                testGroup.roundTrip(widest(target).tokens(0, 1).build(), options);
            }
        }
    }

    @OnTargets
    void eachLayerHasItsOwnPlacementAndItsHandlesKeepIt(Target target) {
        int replicas = target.ranksWithLanes();
        Inputs.Stored inputs = middle(target).build();
        try (TestGroup testGroup = open(target, spec(target).spareSlots(replicas))) {
            PlacementReference ofGroup =
                    PlacementReference.random(testGroup, replicas, 9).install(testGroup);
            List<List<ExpertLayer>> layers = List.of(testGroup.newLayer(inputs), testGroup.newLayer(inputs));
            GroupSpec layerSpec = layers.get(0).get(testGroup.firstLocalRank()).spec();
            List<PlacementReference> placements = new ArrayList<>();
            for (List<ExpertLayer> layer : layers) {
                placements.add(PlacementReference.random(testGroup, layerSpec, replicas, placements.size())
                        .install(testGroup, layer));
            }
            List<List<? extends HandleStep>> forward = new ArrayList<>();
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                for (DispatchOptions options : testGroup.layoutVariants()) {
                    int index = forward.size() % 2;
                    forward.add(testGroup.dispatch(placements
                            .get(index)
                            .applyTo(testGroup.prepare(kind, inputs, options, layers.get(index)))));
                }
            }
            testGroup.run(rank -> {
                assertThat(rank.placement()).isEqualTo(ofGroup.table());
                for (int i = 0; i < layers.size(); i++) {
                    assertThat(layers.get(i).get(rank.rank()).placement())
                            .isEqualTo(placements.get(i).table());
                }
            });
            PlacementReference.random(testGroup, layerSpec, 1, 7).install(testGroup, layers.get(0));
            testGroup.roundTrip(ofGroup.applyTo(testGroup.prepare(widest(target).build(), BY_EXPERT)));
            testGroup.roundTrip(
                    placements.get(1).applyTo(testGroup.prepare(BORROWED, inputs, BY_EXPERT, layers.get(1))));
            for (List<? extends HandleStep> steps : forward) {
                testGroup.combine(steps);
                testGroup.roundTrip(
                        testGroup.prepareReplay(steps, middle(target).seed(1).build()));
            }
        }
    }

    @OnTargets
    void graphsOfDifferentLayersAlternateAndFollowAChangeOfPlacement(Target target) {
        List<InputsBuilder> shapes =
                List.of(middle(target), widest(target).topK(2).hidden(24));
        try (TestGroup testGroup = open(target, spec(target));
                GraphRecorder recorder = new GraphRecorder(testGroup)) {
            List<List<ExpertLayer>> layers = new ArrayList<>();
            List<List<RecordedStep>> graphs = new ArrayList<>();
            for (InputsBuilder shape : shapes) {
                List<ExpertLayer> layer = testGroup.newLayer(shape.build());
                layers.add(layer);
                graphs.add(recorder.recordSteps(testGroup.prepare(BORROWED, shape.build(), BY_EXPERT, layer)));
            }
            for (int replay = 0; replay < 4; replay++) {
                List<ExpertLayer> layer = layers.get(replay % 2);
                List<RecordedStep> graph = graphs.get(replay % 2);
                PlacementReference placement = PlacementReference.random(
                                testGroup, layer.get(testGroup.firstLocalRank()).spec(), 0, replay)
                        .install(testGroup, layer);
                Inputs.Stored inputs = shapes.get(replay % 2).seed(replay).build();
                testGroup.run(rank -> graph.get(rank.rank()).replay(inputs));
                testGroup.run(rank -> {
                    graph.get(rank.rank()).rankStep.inputs = placement.withSlotIds(inputs);
                    graph.get(rank.rank()).check();
                });
            }
        }
    }

    @OnTargets
    void aLayersLoadCountsItsForwardDispatchesAndNothingElse(Target target) {
        InputsBuilder shape = middle(target);
        try (TestGroup testGroup = open(target, spec(target).spareSlots(2).lanes(2))) {
            List<ExpertLayer> layer = testGroup.newLayer(shape.build());
            List<ExpertLayer> idle = testGroup.newLayer(shape.build());
            GroupSpec layerSpec = layer.get(testGroup.firstLocalRank()).spec();
            Inputs.Stored ofGroup = widest(target).build();
            testGroup.roundTrip(PlacementReference.current(testGroup).applyTo(testGroup.prepare(ofGroup, BY_TOKEN)));
            List<Inputs.Stored> counted = new ArrayList<>();
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                for (DispatchOptions options : testGroup.layoutVariants()) {
                    PlacementReference placement = PlacementReference.random(testGroup, layerSpec, 2, counted.size())
                            .install(testGroup, layer);
                    Inputs.Stored inputs = shape.seed(counted.size())
                            .tokens(kind == COUNTED ? 3 * MAX_TOKENS : MAX_TOKENS, 4, 0)
                            .build();
                    List<? extends HandleStep> steps =
                            placement.applyTo(testGroup.prepare(kind, inputs, options, layer));
                    steps.forEach(step -> step.lane = step.group.lane(counted.size() % 2));
                    testGroup.roundTrip(steps);
                    testGroup.roundTrip(testGroup.prepareReplay(steps, inputs));
                    counted.add(inputs);
                    assertLoad(testGroup, layer, counted);
                }
            }
            Inputs.Stored bad = shape.tokens(MAX_TOKENS).build();
            bad.ids(1).setLong(7, -2);
            Rejection.ofDispatch(testGroup, testGroup.prepare(BORROWED, bad, BY_TOKEN, layer));
            assertLoad(testGroup, layer, counted);
            assertLoad(testGroup, idle, List.of());
            testGroup.run(rank -> assertThat(rank.load().tokensPerExpert())
                    .isEqualTo(tokensPerExpert(ofGroup.experts(), List.of(ofGroup))));
        }
    }

    /** The balancer needs these counts most when a batch has overflowed. */
    @OnTargets
    void aLayersLoadCountsBatchesThatAreRejectedForCapacity(Target target) {
        Inputs.Stored hot = middle(target)
                .tokens(MAX_TOKENS)
                .router((token, k, drawn) -> k == 0 ? 0 : drawn)
                .build();
        try (TestGroup testGroup = open(target, spec(target).maxReceivedRows(MAX_TOKENS))) {
            List<ExpertLayer> layer = testGroup.newLayer(hot);
            List<Inputs.Stored> counted = new ArrayList<>();
            for (StepKind<?> kind : List.of(BORROWED, FIXED_SIZE)) {
                for (DispatchOptions options : List.of(BY_TOKEN, BY_EXPERT)) {
                    if (StepKind.all(target).contains(kind)) {
                        Rejection.ofDispatch(testGroup, testGroup.prepare(kind, hot, options, layer))
                                .hasCode(Code.OVER_CAPACITY);
                        counted.add(hot);
                        assertLoad(testGroup, layer, counted);
                    }
                }
            }
            testGroup.run(rank -> assertThat(rank.load().tokensPerExpert()).containsOnly(0L));
        }
    }

    private static void assertLoad(TestGroup testGroup, List<ExpertLayer> layer, List<Inputs.Stored> batches) {
        testGroup.run(rank -> {
            ExpertLayer own = layer.get(rank.rank());
            assertThat(own.tokensPerExpert())
                    .as("on rank %d, after %d batches", rank.rank(), batches.size())
                    .isEqualTo(tokensPerExpert(own.spec().experts(), batches));
        });
    }

    private static List<Long> tokensPerExpert(int experts, List<Inputs.Stored> batches) {
        long[] tokens = new long[experts];
        batches.stream().flatMap(inputs -> inputs.parts().stream()).forEach(part -> {
            for (int token = 0; token < part.ids().size(0); token++) {
                Arrays.stream(part.ids().row(token).longs())
                        .distinct()
                        .filter(id -> id >= 0)
                        .forEach(id -> tokens[(int) id]++);
            }
        });
        return Arrays.stream(tokens).boxed().toList();
    }

    @OnTargets
    void aCapOnTheSmsChangesNoBitsAndMayDifferBetweenRanks(Target target) {
        Inputs.Stored inputs = widest(target).hidden(40).tokens(150, 4, 0, 70).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<String> uncapped = testGroup.resultChecksums(testGroup.roundTrip(inputs, options));
                for (StepKind<?> kind : StepKind.all(target)) {
                    List<? extends RankStep> steps = testGroup.prepare(kind, inputs, options);
                    for (RankStep step : steps) {
                        // A cap above the budget leaves the budget as it is.
                        step.options = options.withSms(List.of(1, 1000, 2).get(step.rank() % 3));
                        if (step.rank() % 2 == 1) {
                            step.combineOptions = CombineOptions.defaults().withSms(step.rank());
                        }
                    }
                    assertThat(testGroup.resultChecksums(testGroup.roundTrip(steps)))
                            .as("%s with %s", kind, options)
                            .isEqualTo(uncapped);
                }
            }
        }
    }

    @OnTargets
    void ranksThatPassDifferentLayers(Target target) {
        Inputs.Stored inputs = widest(target).build();
        Inputs.Stored narrow = narrowest(target).build();
        try (TestGroup testGroup = open(target, spec(target))) {
            List<ExpertLayer> layer = testGroup.newLayer(inputs);
            List<ExpertLayer> twin = testGroup.newLayer(inputs);
            List<ExpertLayer> narrowest = testGroup.newLayer(narrow);
            for (StepKind<?> kind : StepKind.all(target)) {
                List<? extends RankStep> steps = testGroup.prepare(kind, inputs, BY_EXPERT, layer);
                for (List<? extends RankStep> ofRank1 : List.of(
                        testGroup.prepare(kind, inputs, BY_EXPERT, twin),
                        testGroup.prepare(kind, narrow, BY_EXPERT, narrowest),
                        testGroup.prepare(kind, inputs, BY_EXPERT))) {
                    List<RankStep> mixed = testGroup.map(rank -> (rank.rank() == 1 ? ofRank1 : steps).get(rank.rank()));
                    Rejection.ofDispatch(testGroup, mixed)
                            .hasCode(Code.OPTIONS_DIFFER)
                            .mentions("layer");
                }
                testGroup.roundTrip(steps);
            }
        }
    }

    @OnTargets
    void argumentsMustFitTheLayerRatherThanTheSpec(Target target) {
        Inputs.Stored inputs = middle(target).build();
        Inputs.Stored badId = middle(target).build();
        badId.ids(1).setLong(4, inputs.experts());
        try (TestGroup testGroup = open(target, spec(target));
                TestGroup other = open(target.forSecondGroup(), spec(target))) {
            List<ExpertLayer> layer = testGroup.newLayer(inputs);
            List<ExpertLayer> foreign = other.newLayer(inputs);
            List<RankStep> wide = testGroup.prepare(widest(target).build(), BY_TOKEN);

            Rejection.ofDispatch(testGroup, testGroup.prepare(BORROWED, badId, BY_TOKEN, layer))
                    .hasCode(Code.BAD_EXPERT_ID)
                    .blames(1)
                    .hasDetail("id", inputs.experts());

            List<RankStep> steps = testGroup.prepare(BORROWED, inputs, BY_TOKEN, layer);
            testGroup.onRank(steps, 1, step -> step.tokens = wide.get(1).tokens);
            Rejection.ofDispatch(testGroup, steps)
                    .hasCode(Code.BAD_ARGUMENT)
                    .blames(1)
                    .mentions("264", "131");

            steps = testGroup.prepare(BORROWED, inputs, BY_TOKEN, layer);
            testGroup.onRank(steps, 1, step -> step.ids = wide.get(1).ids);
            Rejection.ofDispatch(testGroup, steps)
                    .hasCode(Code.BAD_ARGUMENT)
                    .blames(1)
                    .mentions("ids");

            steps = testGroup.prepare(BORROWED, inputs, BY_TOKEN, layer);
            testGroup.onRank(steps, 1, step -> step.options = BY_TOKEN.withLayer(foreign.get(1)));
            Rejection.ofDispatch(testGroup, steps)
                    .hasCode(Code.BAD_ARGUMENT)
                    .blames(1)
                    .mentions("layer");

            List<ExpertLayer> twin = testGroup.newLayer(inputs);
            List<HandleStep> forward = testGroup.roundTrip(testGroup.prepare(KEPT, inputs, BY_TOKEN, layer));
            List<HandleStep> replay = testGroup.prepareReplay(forward, inputs);
            testGroup.onRank(replay, 1, step -> step.options = BY_TOKEN.withLayer(twin.get(1)));
            Rejection.ofDispatch(testGroup, replay)
                    .hasCode(Code.INVALID_HANDLE)
                    .blames(1)
                    .mentions("handle", "layer");
            testGroup.roundTrip(testGroup.prepareReplay(forward, inputs));
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void aShapeOrAPlacementThatDoesNotFit(Target target) {
        Inputs.Stored inputs = middle(target).build();
        try (TestGroup testGroup = open(target, spec(target))) {
            // Only one rank tries these, so a layer that was not made must not count among the group's layers.
            testGroup.onRank(testGroup.ranks(), 1, rank -> {
                GroupSpec spec = rank.spec();
                for (int[] shape : List.of(
                        new int[] {spec.experts() + 1, 1, 8},
                        new int[] {2, spec.topK() + 1, 8},
                        new int[] {2, 1, spec.hidden() + 1},
                        new int[] {0, 1, 8},
                        new int[] {2, 0, 8},
                        new int[] {2, 1, 0},
                        new int[] {0, 0, 0})) {
                    assertThatExceptionOfType(BadCallException.class)
                            .as(Arrays.toString(shape))
                            .isThrownBy(() -> rank.newLayer(shape[0], shape[1], shape[2]));
                }
            });
            List<ExpertLayer> layer = testGroup.newLayer(inputs);
            List<ExpertLayer> twin = testGroup.newLayer(inputs);
            ExpertPlacement shuffled = PlacementReference.random(
                            testGroup, layer.get(testGroup.firstLocalRank()).spec(), 0, 1)
                    .table();
            testGroup.run(rank -> {
                ExpertLayer own = layer.get(rank.rank());
                assertThatExceptionOfType(BadCallException.class)
                        .as("the group's placement, which has too many experts")
                        .isThrownBy(() -> own.setPlacement(rank.placement()));
                assertThatExceptionOfType(BadCallException.class)
                        .as("one placement for different layers")
                        .isThrownBy(() -> (rank.rank() == 1 ? twin.get(1) : own).setPlacement(shuffled));
            });
            testGroup.roundTrip(testGroup.prepare(BORROWED, inputs, BY_EXPERT, layer));
            testGroup.roundTrip(testGroup.prepare(BORROWED, inputs, BY_EXPERT, twin));
        }
    }
}
