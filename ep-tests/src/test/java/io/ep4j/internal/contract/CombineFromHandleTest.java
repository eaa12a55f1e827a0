package io.ep4j.internal.contract;

import static io.ep4j.internal.contract.harness.StepKind.COUNTED;
import static io.ep4j.internal.contract.harness.StepKind.KEPT;
import static io.ep4j.topology.DataPath.FULL;
import static io.ep4j.topology.DataPath.PROXY;
import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.ExpectedSum;
import io.ep4j.internal.cli.reference.HostRouting;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.ExpertInput;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.HandleStep;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.StepKind;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;

/** A handle is all that a combine needs: it works at any time, on any lane, in any order and repeatedly. */
class CombineFromHandleTest {
    private static final int MAX_TOKENS = 7;
    private static final DispatchOptions BY_EXPERT = DispatchOptions.defaults().withLayout(Layout.EXPERT);

    /** Token 2 is routed nowhere, some choices are skipped, and some repeat. */
    private static InputsBuilder builder(Target target) {
        return InputsBuilder.ofRanks(target.ranksWithLanes())
                .hidden(40)
                .topK(4)
                .tokens(MAX_TOKENS, 5, 0, 3)
                .router((token, k, drawn) -> token == 2 || (token + k) % 5 == 0 ? -1 : drawn);
    }

    /** Makes a counted batch take several rounds. */
    private static InputsBuilder builder(Target target, StepKind<?> kind) {
        return kind == COUNTED ? builder(target).tokens(3 * MAX_TOKENS + 1, 5, 0, 9) : builder(target);
    }

    private static GroupSpec.Builder spec(Target target) {
        return TestGroup.spec(target, builder(target).build());
    }

    private static TestGroup open(Target target, GroupSpec.Builder spec) {
        return TestGroup.open(target, spec, target.ranksWithLanes());
    }

    @OnTargets
    void inAnyOrderRepeatedlyAndOnAnotherLane(Target target) {
        try (TestGroup testGroup = open(target, spec(target).lanes(2))) {
            List<List<? extends HandleStep>> batches = new ArrayList<>();
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                for (DispatchOptions options : testGroup.allVariants()) {
                    Inputs.Stored inputs =
                            builder(target, kind).seed(batches.size()).build();
                    batches.add(testGroup.dispatch(testGroup.prepare(kind, inputs, options)));
                }
            }
            Collections.shuffle(batches, new Random(Targets.seed()));
            for (List<? extends HandleStep> steps : batches) {
                List<String> first = testGroup.resultChecksums(testGroup.combine(steps));
                steps.forEach(step -> step.lane = step.group.lane(1));
                assertThat(testGroup.resultChecksums(testGroup.combine(steps))).isEqualTo(first);
            }
            testGroup.roundTrip(builder(target).build(), BY_EXPERT);
            testGroup.combine(batches.get(0));
        }
    }

    @OnTargets
    void theBitsAreThoseOfACombineOfTheOpenBatch(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, spec(target))) {
            for (DispatchOptions options : testGroup.allVariants()) {
                assertSameBitsAsOpenBatch(testGroup, inputs, options);
            }
        }
    }

    private static List<HandleStep> assertSameBitsAsOpenBatch(
            TestGroup testGroup, Inputs.Stored inputs, DispatchOptions options) {
        List<HandleStep> kept = testGroup.dispatch(testGroup.prepare(KEPT, inputs, options));
        List<String> expected = testGroup.resultChecksums(testGroup.roundTrip(inputs, options));
        assertThat(testGroup.resultChecksums(testGroup.combine(kept)))
                .as("with %s", options)
                .isEqualTo(expected);
        return kept;
    }

    @OnTargets(paths = {FULL, PROXY})
    void handlesOfBothProtocolsInOneGroup(Target target) {
        var spec = spec(target).maxDecodeTokens(MAX_TOKENS).layouts(Layout.values());
        try (TestGroup testGroup = open(target, spec)) {
            List<List<HandleStep>> batches = new ArrayList<>();
            for (Layout layout : Layout.values()) {
                for (Protocol protocol : List.of(Protocol.LOW_LATENCY, Protocol.THROUGHPUT)) {
                    if (layout != Layout.MASKED || protocol == Protocol.LOW_LATENCY) {
                        DispatchOptions options = BY_EXPERT.withLayout(layout).withProtocol(protocol);
                        Inputs.Stored inputs =
                                builder(target).seed(batches.size()).build();
                        batches.add(assertSameBitsAsOpenBatch(testGroup, inputs, options));
                    }
                }
            }
            // No dispatch separates these combines, and no rank waits between them.
            batches.forEach(steps -> testGroup.runOnEach(steps, RankStep::overwriteResult));
            testGroup.run(rank -> {
                for (int i = 0; i < 4 * batches.size(); i++) {
                    batches.get(i / 2 % batches.size()).get(rank.rank()).combine();
                }
            });
            batches.forEach(steps -> testGroup.runOnEach(steps, RankStep::checkCombine));
        }
    }

    @OnTargets
    void afterAChangeOfPlacementAndAfterAReplay(Target target) {
        int replicas = target.ranksWithLanes();
        try (TestGroup testGroup = open(target, spec(target).spareSlots(replicas))) {
            int seed = 0;
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                for (DispatchOptions options : testGroup.layoutVariants()) {
                    PlacementReference then = PlacementReference.random(testGroup, replicas, seed++)
                            .install(testGroup);
                    List<? extends HandleStep> forward = testGroup.dispatch(then.applyTo(
                            testGroup.prepare(kind, builder(target, kind).build(), options)));
                    PlacementReference.random(testGroup, 1, seed++).install(testGroup);
                    List<HandleStep> backward = testGroup.dispatch(testGroup.prepareReplay(
                            forward, builder(target, kind).seed(1).build()));
                    testGroup.combine(forward);
                    testGroup.combine(backward);
                }
            }
        }
    }

    @OnTargets
    void aHandleInTheCallersMemory(Target target) {
        Inputs.Stored inputs = builder(target).build();
        int guard = 64;
        try (TestGroup testGroup = open(target, spec(target))) {
            List<Tensor> memory = testGroup.map(rank -> rank.allocate(DataType.UINT8, rank.handleBytes() + 2 * guard));
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<HandleStep> steps = testGroup.prepare(KEPT, inputs, options);
                List<HandleStep> later =
                        testGroup.prepare(KEPT, builder(target).seed(1).build(), options);
                testGroup.runOnEach(steps, step -> {
                    Tensor all = memory.get(step.rank());
                    step.overwrite(all);
                    step.keepIn = step.group.handleIn(all.slice(guard, all.size(0) - guard));
                });
                testGroup.dispatch(steps);
                testGroup.roundTrip(later);
                testGroup.roundTrip(
                        testGroup.prepareReplay(steps, builder(target).seed(2).build()));
                testGroup.combine(steps);
                testGroup.runOnEach(steps, step -> {
                    step.keepIn.close();
                    Tensor all = memory.get(step.rank());
                    step.assertUnwritten(all.slice(0, guard));
                    step.assertUnwritten(all.slice(all.size(0) - guard, all.size(0)));
                });
            }
        }
    }

    /**
     * One rank makes and drops handles while its peers are inside a dispatch that waits for this rank. If that waited
     * for a shared GPU or for a peer, the dispatch would time out.
     */
    @OnTargets
    void makingAndClosingAHandleWaitsForNothing(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, spec(target))) {
            List<Tensor> memory = testGroup.map(rank -> rank.allocate(DataType.UINT8, rank.handleBytes()));
            List<List<? extends HandleStep>> used = new ArrayList<>();
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                List<? extends HandleStep> steps = testGroup.prepare(kind, inputs, BY_EXPERT);
                steps.forEach(step -> step.keepIn = kind == KEPT ? step.group.handleIn(memory.get(step.rank())) : null);
                used.add(testGroup.roundTrip(steps));
            }
            List<HandleStep> steps = testGroup.prepare(KEPT, inputs, BY_EXPERT);
            testGroup.callWithLateRank(
                    1,
                    30,
                    rank -> {
                        HandleStep step = steps.get(rank.rank());
                        if (rank.rank() == 1) {
                            used.forEach(earlier -> earlier.get(1).handle.close());
                            step.keepIn = rank.handleIn(memory.get(1));
                        }
                        step.dispatch();
                    },
                    (rank, returned) -> {});
            testGroup.runOnEach(steps, RankStep::checkDispatchAndRunExperts);
            testGroup.combine(steps);
        }
    }

    @OnTargets
    void aGraphCombinesWhateverItsHandleHoldsNow(Target target) {
        InputsBuilder inputsBuilder = builder(target);
        try (TestGroup testGroup = open(target, spec(target));
                GraphRecorder recorder = new GraphRecorder(testGroup)) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<HandleStep> steps = testGroup.dispatch(testGroup.prepare(KEPT, inputsBuilder.build(), options));
                List<Runnable> combines = testGroup.mapOnCallingThread(rank -> {
                    HandleStep step = steps.get(rank.rank());
                    return recorder.record(
                            rank,
                            rank,
                            () -> rank.combine(step.handle, step.outputStorage, step.result, step.combineOptions));
                });
                for (int replay = 1; replay <= 3; replay++) {
                    Inputs.Stored inputs = inputsBuilder.seed(replay).build();
                    testGroup.runOnEach(steps, step -> step.load(inputs));
                    testGroup.dispatch(steps);
                    testGroup.run(rank -> combines.get(rank.rank()).run());
                    testGroup.runOnEach(steps, RankStep::checkCombine);
                }
            }
        }
    }

    @OnTargets
    void weightGradientsComeBackToTheirChoices(Target target) {
        int replicas = target.ranksWithLanes();
        try (TestGroup testGroup = open(target, spec(target).spareSlots(replicas))) {
            PlacementReference placement =
                    PlacementReference.random(testGroup, replicas, 1).install(testGroup);
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                Inputs.Stored inputs = builder(target, kind).build();
                for (DispatchOptions options : testGroup.layoutVariants()) {
                    List<? extends HandleStep> steps = testGroup.dispatch(
                            placement.applyTo(testGroup.prepare(kind, inputs, options.withExpertAlignment(4))));
                    testGroup.runOnEach(
                            steps,
                            step -> step.combineOptions = CombineOptions.defaults()
                                    .withWeighted(false)
                                    .withWeightGradients(
                                            nans(step.weights.shape()).upload(step.group))
                                    .withRowWeightGradients(
                                            rowGradients(step, placement).upload(step.group)));
                    testGroup.combine(steps);
                    testGroup.runOnEach(steps, step -> checkGradients(step, inputs));
                }
            }
        }
    }

    /** What belongs to no local expert stays NaN, and must reach no one. */
    private static HostTensor rowGradients(HandleStep step, PlacementReference placement) {
        HostRouting routing = step.hostBatch.routing();
        HostTensor gradients =
                nans(routing.weights().slice(0, (int) step.outputs.size(0)).shape());
        for (ExpertInput input : ExpertInput.allOf(step.hostBatch)) {
            gradients.setFloat(
                    input.weightIndex(),
                    gradient(
                            routing.sourceRanks().getLong(input.row()),
                            routing.sourceTokens().getLong(input.row()),
                            placement.table().expertsOn(step.rank()).get(input.localExpert())));
        }
        return gradients;
    }

    private static void checkGradients(HandleStep step, Inputs.Stored inputs) {
        HostTensor ids = inputs.ids(step.rank());
        float[] expected = new float[ids.elements()];
        for (int i = 0; i < expected.length; i++) {
            expected[i] = ids.getLong(i) < 0 ? 0 : gradient(step.rank(), i / inputs.topK(), ids.getLong(i));
        }
        assertThat(HostTensor.download(step.lane, step.combineOptions.weightGradients())
                        .floats())
                .as("the gradients of rank %d with %s", step.rank(), step.options)
                .containsExactly(expected);
    }

    /** Returns a number that tells its arguments apart, and needs most of FP32's bits. */
    private static float gradient(long source, long token, long expert) {
        return (float) (((source * 64 + token) * 64 + expert) * 64 + 1) / -1024;
    }

    private static HostTensor nans(long[] shape) {
        HostTensor nans = HostTensor.zeros(DataType.FP32, shape);
        nans.fill((byte) -1);
        return nans;
    }

    /** The bias is the result, so a round that added the bias of other tokens, or added it twice, would fail. */
    @OnTargets
    void aBiasIsAddedOnce(Target target) {
        try (TestGroup testGroup = open(target, spec(target))) {
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                Inputs.Stored biases = builder(target, kind).seed(1).build();
                for (DispatchOptions options : testGroup.layoutVariants()) {
                    List<? extends HandleStep> steps = testGroup.roundTrip(
                            testGroup.prepare(kind, builder(target, kind).build(), options));
                    List<HostTensor> plain =
                            testGroup.map(rank -> steps.get(rank.rank()).downloadResult());
                    testGroup.runOnEach(steps, step -> {
                        step.lane.copy(biases.parts().get(step.rank()).tokens().view(), step.result);
                        step.combineOptions = CombineOptions.defaults().withBias(step.result);
                        step.combine();
                    });
                    testGroup.runOnEach(steps, step -> {
                        HostTensor result = step.downloadResult();
                        for (int token = 0; token < result.size(0); token++) {
                            ExpectedSum expected = new ExpectedSum(biases.hidden());
                            expected.add(1, plain.get(step.rank()).row(token).floats());
                            expected.add(1, biases.token(step.rank(), token).floats());
                            expected.check(step.rank(), token, result.row(token));
                        }
                    });
                }
            }
        }
    }
}
