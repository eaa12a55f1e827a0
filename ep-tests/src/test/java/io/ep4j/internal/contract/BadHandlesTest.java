package io.ep4j.internal.contract;

import static io.ep4j.internal.contract.harness.StepKind.COUNTED;
import static io.ep4j.internal.contract.harness.StepKind.KEPT;
import static io.ep4j.topology.DataPath.FULL;
import static io.ep4j.topology.DataPath.PROXY;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.EpException.Code;
import io.ep4j.Layout;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.HandleStep;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.OwnedStep;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Rejection;
import io.ep4j.internal.contract.harness.StepKind;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.List;
import java.util.function.Consumer;

/** Each misuse of a handle gives every rank the same error, once, and the good handles still work. */
class BadHandlesTest {
    private static final int MAX_TOKENS = 6;
    private static final DispatchOptions BY_TOKEN = DispatchOptions.defaults();
    private static final DispatchOptions BY_EXPERT = BY_TOKEN.withLayout(Layout.EXPERT);

    /** Every rank receives rows. */
    private static InputsBuilder builder(Target target) {
        int experts = 2 * target.ranksWithLanes() + 1;
        return InputsBuilder.ofRanks(target.ranksWithLanes())
                .hidden(24)
                .tokens(MAX_TOKENS)
                .router((token, k, drawn) -> k == 0 ? token % experts : drawn);
    }

    private static TestGroup open(Target target, int spareSlots) {
        Inputs.Stored inputs = builder(target).build();
        return TestGroup.open(target, TestGroup.spec(target, inputs).lanes(2).spareSlots(spareSlots), inputs.ranks());
    }

    /** Returns the steps of {@code others}, but for rank 1, which has its step of {@code ofRank1}. */
    private static List<HandleStep> mixed(
            TestGroup testGroup, List<? extends HandleStep> others, List<? extends HandleStep> ofRank1) {
        return testGroup.map(rank -> (rank.rank() == 1 ? ofRank1 : others).get(rank.rank()));
    }

    private static void assertHandlesDiffer(
            TestGroup testGroup, List<? extends HandleStep> first, List<? extends HandleStep> second) {
        Rejection.ofCombine(testGroup, mixed(testGroup, first, second))
                .hasCode(Code.HANDLES_DIFFER)
                .mentions("handle");
        List<HandleStep> firstReplay =
                testGroup.prepareReplay(first, first.iterator().next().inputs);
        List<HandleStep> secondReplay =
                testGroup.prepareReplay(second, second.iterator().next().inputs);
        Rejection.ofDispatch(testGroup, mixed(testGroup, firstReplay, secondReplay))
                .hasCode(Code.HANDLES_DIFFER)
                .mentions("handle");
        testGroup.combine(first);
        testGroup.roundTrip(secondReplay);
    }

    @OnTargets
    void handlesOfDifferentMicroBatches(Target target) {
        try (TestGroup testGroup = open(target, 0)) {
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                for (DispatchOptions options : testGroup.layoutVariants()) {
                    assertHandlesDiffer(
                            testGroup,
                            testGroup.dispatch(
                                    testGroup.prepare(kind, builder(target).build(), options)),
                            testGroup.dispatch(testGroup.prepare(
                                    kind, builder(target).seed(1).build(), options)));
                }
            }
        }
    }

    /** Each handle comes from the first call of its lane, so the call numbers alone do not tell them apart. */
    @OnTargets
    void handlesFromTheSameCallOfDifferentLanes(Target target) {
        for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
            try (TestGroup testGroup = open(target, 0)) {
                List<? extends HandleStep> first =
                        testGroup.prepare(kind, builder(target).build(), BY_EXPERT);
                List<? extends HandleStep> second =
                        testGroup.prepare(kind, builder(target).seed(1).build(), BY_EXPERT);
                second.forEach(step -> step.lane = step.group.lane(1));
                testGroup.dispatch(first);
                testGroup.dispatch(second).forEach(step -> step.lane = step.group);
                assertHandlesDiffer(testGroup, first, second);
            }
        }
    }

    /** If the ranks went on, they would make different numbers of rounds, and wait for each other. */
    @OnTargets(paths = {FULL, PROXY})
    void handlesOfBatchesWithDifferentNumbersOfRounds(Target target) {
        try (TestGroup testGroup = open(target, 0)) {
            List<OwnedStep> small = testGroup.dispatch(
                    testGroup.prepare(COUNTED, builder(target).build(), BY_EXPERT));
            List<OwnedStep> large = testGroup.dispatch(testGroup.prepare(
                    COUNTED, builder(target).tokens(3 * MAX_TOKENS).build(), BY_EXPERT));
            assertHandlesDiffer(testGroup, small, large);
            assertHandlesDiffer(testGroup, large, small);
            List<HandleStep> borrowed =
                    testGroup.dispatch(testGroup.prepare(KEPT, builder(target).build(), BY_EXPERT));
            Rejection.ofCombine(testGroup, mixed(testGroup, large, borrowed)).hasCode(Code.HANDLES_DIFFER);
            testGroup.combine(large);
        }
    }

    @OnTargets
    void handlesFilledUnderDifferentPlacements(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, 2)) {
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                PlacementReference then =
                        PlacementReference.random(testGroup, 2, 1).install(testGroup);
                List<? extends HandleStep> first =
                        testGroup.dispatch(then.applyTo(testGroup.prepare(kind, inputs, BY_EXPERT)));
                PlacementReference now =
                        PlacementReference.random(testGroup, 2, 2).install(testGroup);
                List<? extends HandleStep> second =
                        testGroup.dispatch(now.applyTo(testGroup.prepare(kind, inputs, BY_EXPERT)));
                assertHandlesDiffer(testGroup, first, second);
            }
        }
    }

    @OnTargets
    void fillingAHandleThatAnOpenBatchOfAnotherLaneUses(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, 0)) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<RankStep> filling = testGroup.prepare(inputs, options);
                List<RankStep> replaying = testGroup.prepare(inputs, options);
                List<HandleStep> intruding =
                        testGroup.prepare(KEPT, builder(target).seed(1).build(), options);
                testGroup.runOnEach(filling, step -> step.keepIn = step.group.newHandle());
                replaying.forEach(step -> step.routeBy = filling.get(step.rank()).keepIn);
                intruding.forEach(step -> step.lane = step.group.lane(1));
                testGroup.onRank(intruding, 1, step -> step.keepIn = filling.get(1).keepIn);
                for (List<RankStep> open : List.of(filling, replaying)) {
                    testGroup.dispatch(open);
                    Rejection.ofDispatch(testGroup, intruding)
                            .hasCode(Code.INVALID_HANDLE)
                            .blames(1)
                            .mentions("handle", "lane");
                    testGroup.combine(open);
                }
                // Once a batch is combined it no longer needs its handle, even if the batch is still open.
                testGroup.dispatch(filling);
                testGroup.runOnEach(filling, step -> step.lane.combine(step.batch, step.result));
                testGroup.runOnEach(filling, RankStep::checkCombine);
                testGroup.roundTrip(intruding);
                filling.forEach(step -> step.batch.close());
            }
        }
    }

    @OnTargets
    void combiningFromAHandleThatIsEmptyClosedOrAnothers(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs);
                TestGroup other = TestGroup.open(target.forSecondGroup(), inputs)) {
            List<Tensor> memory = testGroup.map(rank -> rank.allocate(DataType.UINT8, rank.handleBytes()));
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                List<? extends HandleStep> steps = testGroup.dispatch(testGroup.prepare(kind, inputs, BY_TOKEN));
                List<? extends HandleStep> closed = testGroup.dispatch(testGroup.prepare(kind, inputs, BY_TOKEN));
                List<? extends HandleStep> foreign = other.dispatch(other.prepare(kind, inputs, BY_TOKEN));
                testGroup.onRank(closed, 1, step -> {
                    step.handle.close();
                    step.handle.close();
                });
                List<Consumer<HandleStep>> misuses = List.of(
                        step -> step.handle = step.group.newHandle(),
                        step -> step.handle = step.group.handleIn(memory.get(1)),
                        step -> step.handle = () -> {},
                        step -> step.handle = closed.get(1).handle,
                        step -> step.handle = foreign.get(1).handle);
                for (Consumer<HandleStep> misuse : misuses) {
                    rejectedCombine(testGroup, steps, misuse)
                            .hasCode(Code.INVALID_HANDLE)
                            .mentions("handle");
                }
                Rejection.ofDispatch(testGroup, testGroup.prepareReplay(closed, inputs))
                        .hasCode(Code.INVALID_HANDLE)
                        .blames(1);
                testGroup.combine(steps);
            }
        }
    }

    /** Changes the arguments of rank 1's combine, which must be rejected. Then restores them, and shows that they work. */
    private static Rejection rejectedCombine(
            TestGroup testGroup, List<? extends HandleStep> steps, Consumer<HandleStep> misuse) {
        List<Runnable> restore = testGroup.map(rank -> {
            HandleStep step = steps.get(rank.rank());
            RoutingHandle handle = step.handle;
            Tensor outputs = step.outputs;
            return () -> {
                step.handle = handle;
                step.outputs = outputs;
                step.combineOptions = CombineOptions.defaults();
            };
        });
        testGroup.onRank(steps, 1, misuse::accept);
        Rejection rejection = Rejection.ofCombine(testGroup, steps).blames(1);
        restore.forEach(Runnable::run);
        testGroup.combine(steps);
        return rejection;
    }

    @OnTargets
    void combiningFromAHandleWhoseDispatchWasRejected(Target target) {
        Inputs.Stored bad = builder(target).build();
        bad.ids(0).setLong(4, bad.experts());
        try (TestGroup testGroup = open(target, 0)) {
            List<HandleStep> steps =
                    testGroup.roundTrip(testGroup.prepare(KEPT, builder(target).build(), BY_EXPERT));
            testGroup.runOnEach(steps, step -> step.load(bad));
            Rejection.ofDispatch(testGroup, steps).hasCode(Code.BAD_EXPERT_ID);
            Rejection.ofCombine(testGroup, steps).hasCode(Code.INVALID_HANDLE);
            testGroup.runOnEach(steps, step -> step.load(builder(target).build()));
            testGroup.roundTrip(steps);
        }
    }

    @OnTargets
    void outputsOrGradientsThatDoNotFit(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, 0)) {
            for (StepKind<? extends HandleStep> kind : StepKind.withHandles(target)) {
                List<? extends HandleStep> steps = testGroup.dispatch(testGroup.prepare(kind, inputs, BY_EXPERT));
                long rows = testGroup
                        .map(rank -> steps.get(rank.rank()).outputs.size(0))
                        .get(1);
                rejectedCombine(testGroup, steps, step -> step.outputs = step.outputs.slice(0, rows - 1))
                        .hasCode(Code.TOO_FEW_OUTPUTS)
                        .hasDetail("rows", rows - 1)
                        .hasDetail("neededRows", rows);
                rejectedCombine(
                                testGroup,
                                steps,
                                step -> step.outputs = step.group.allocate(DataType.FP32, rows, inputs.hidden()))
                        .hasCode(Code.BAD_ARGUMENT)
                        .mentions("outputs", "FP32");
                // With no open batch, the rows' gradients can only come from the caller.
                rejectedCombine(
                                testGroup,
                                steps,
                                step -> step.combineOptions = CombineOptions.defaults()
                                        .withWeightGradients(step.group.allocate(DataType.FP32, step.weights.shape())))
                        .mentions("gradients");
            }
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void aReplayOfTheOtherKindOrWithOtherOptions(Target target) {
        Inputs.Stored inputs = builder(target).build();
        DispatchOptions padded = BY_EXPERT.withExpertAlignment(4);
        try (TestGroup testGroup = open(target, 0)) {
            List<HandleStep> borrowed = testGroup.dispatch(testGroup.prepare(KEPT, inputs, padded));
            List<OwnedStep> owned = testGroup.dispatch(testGroup.prepare(COUNTED, inputs, padded));

            List<HandleStep> replay = testGroup.prepareReplay(borrowed, inputs);
            testGroup.onRank(replay, 1, step -> step.routeBy = owned.get(1).handle);
            Rejection.ofDispatch(testGroup, replay).blames(1).mentions("handle", "dispatchInto");

            List<Consumer<HandleStep>> misuses = List.of(
                    step -> step.routeBy = borrowed.get(1).handle,
                    step -> step.options = BY_EXPERT,
                    step -> step.tokens = step.tokens.slice(0, MAX_TOKENS - 1));
            for (Consumer<HandleStep> misuse : misuses) {
                replay = testGroup.prepareReplay(owned, inputs);
                testGroup.onRank(replay, 1, misuse);
                Rejection.ofDispatch(testGroup, replay).blames(1).mentions("handle");
            }
            testGroup.roundTrip(testGroup.prepareReplay(owned, inputs));
            testGroup.roundTrip(testGroup.prepareReplay(borrowed, inputs));
        }
    }
}
