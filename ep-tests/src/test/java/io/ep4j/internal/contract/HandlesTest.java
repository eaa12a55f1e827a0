package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.RecordedStep;
import io.ep4j.internal.contract.harness.SuiteJob;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.Consumer;

/** A handle keeps a batch's routing, and a dispatch with it brings other tokens to the same rows. */
class HandlesTest {
    private static final DispatchOptions BY_TOKEN = DispatchOptions.defaults();
    private static final DispatchOptions BY_EXPERT = BY_TOKEN.withLayout(Layout.EXPERT);

    @OnTargets
    void severalAreKeptAtOnceAndReplayedInReverse(Target target) {
        try (TestGroup testGroup =
                TestGroup.open(target, builder(target).tokens(20).build())) {
            List<List<RankStep>> backward = new ArrayList<>();
            for (DispatchOptions options : testGroup.allVariants()) {
                InputsBuilder inputsBuilder =
                        builder(target).tokens(20 - backward.size(), 0, 7).seed(backward.size());
                List<RankStep> forward = forward(testGroup, inputsBuilder.build(), options);
                // Gradients travel in their own type, whatever the forward pass was cast to.
                backward.add(
                        backward(testGroup, forward, inputsBuilder.seed(99).build(), options.withCastToFp8(false)));
            }
            Collections.reverse(backward);
            backward.forEach(testGroup::roundTrip);
            // Using a handle does not use it up.
            testGroup.roundTrip(backward.get(0));
        }
    }

    @OnTargets
    void aHandleServesOtherTypesAndSplitCallsOnAnotherLane(Target target) {
        Inputs.Stored inputs = builder(target).idType(DataType.INT32).build();
        var spec = TestGroup.spec(target, inputs).lanes(2).rowTypes(DataType.BF16, DataType.FP32, DataType.FP8_E4M3);
        try (TestGroup testGroup = TestGroup.open(target, spec, inputs.ranks())) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                List<RankStep> forward = forward(testGroup, inputs, options);
                Inputs.Stored wide = builder(target).type(DataType.FP32).seed(1).build();
                testGroup.roundTrip(backward(testGroup, forward, wide, options.withCastToFp8(true)));
                List<RankStep> backward = backward(testGroup, forward, wide, options);
                testGroup.runOnEach(backward, step -> {
                    step.lane = step.group.lane(1);
                    step.batch = step.lane
                            .sendDispatch(step.tokens, step.routeBy, options)
                            .receive();
                    step.checkDispatchAndRunExperts();
                    step.combine();
                    step.checkCombine();
                });
            }
        }
    }

    @OnTargets
    void aHandleKeepsThePlacementOfItsTime(Target target) {
        Inputs.Stored inputs = builder(target).build();
        Inputs.Stored gradients = builder(target).seed(1).build();
        try (TestGroup testGroup =
                TestGroup.open(target, TestGroup.spec(target, inputs).spareSlots(target.ranks()), inputs.ranks())) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                PlacementReference then = PlacementReference.random(
                                testGroup, target.ranks(), options.layout().ordinal())
                        .install(testGroup);
                List<RankStep> forward = keeping(testGroup.prepare(inputs, options));
                List<RankStep> backward = then.applyTo(backward(testGroup, forward, gradients, options));
                testGroup.roundTrip(then.applyTo(forward));
                PlacementReference now =
                        PlacementReference.random(testGroup, 1, 77).install(testGroup);
                testGroup.roundTrip(backward);
                testGroup.roundTrip(now.applyTo(testGroup.prepare(inputs, options)));
            }
        }
    }

    @OnTargets
    void graphsFillAndUseAHandle(Target target) {
        InputsBuilder inputsBuilder = builder(target);
        try (TestGroup testGroup = TestGroup.open(target, inputsBuilder.build());
                GraphRecorder graphRecorder = new GraphRecorder(testGroup)) {
            List<RankStep> kept = keeping(testGroup.prepare(inputsBuilder.build(), BY_EXPERT));
            List<RankStep> replayed = backward(testGroup, kept, inputsBuilder.build(), BY_EXPERT);
            List<RecordedStep> forward = graphRecorder.recordSteps(kept);
            List<RecordedStep> backward = graphRecorder.recordSteps(replayed);
            for (int round = 0; round < Targets.size(6, 3); round++) {
                Inputs.Stored inputs = inputsBuilder.seed(2L * round).build();
                Inputs.Stored gradients = inputsBuilder.seed(2L * round + 1).build();
                Inputs.Stored expected = InputsBuilder.routedLike(inputs, gradients);
                testGroup.run(rank -> {
                    forward.get(rank.rank()).replayAndCheck(inputs);
                    // Only the handle has the routing now.
                    kept.get(rank.rank()).load(gradients);
                    backward.get(rank.rank()).replayAndCheck(expected);
                    rank.check();
                });
            }
        }
    }

    @OnTargets
    void aHandleThatIsEmptyClosedOrAnothers(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs);
                TestGroup other = TestGroup.open(target.forSecondGroup(), inputs)) {
            List<RankStep> forward = forward(testGroup, inputs, BY_TOKEN);
            List<RankStep> closed = forward(testGroup, inputs, BY_TOKEN);
            testGroup.onRank(closed, 1, step -> {
                step.keepIn.close();
                step.keepIn.close();
            });
            List<RankStep> foreign = forward(other, inputs, BY_TOKEN);
            assertRejected(testGroup, forward, 1, step -> step.routeBy = step.group.newHandle(), "handle");
            assertRejected(testGroup, forward, 1, step -> step.routeBy = () -> {}, "handle");
            if (!SuiteJob.isEnabled()) {
                // Only a thread can get hold of a peer's.
                assertRejected(testGroup, forward, 1, step -> step.routeBy = forward.get(0).keepIn, "handle");
            }
            for (List<RankStep> bad : List.of(closed, foreign)) {
                assertRejected(testGroup, forward, 1, step -> step.routeBy = bad.get(1).keepIn, "handle");
                List<RankStep> steps = testGroup.prepare(inputs, BY_TOKEN);
                testGroup.onRank(steps, 1, step -> step.keepIn = bad.get(1).keepIn);
                assertAllSay(testGroup, steps, 1, "handle");
            }
            testGroup.roundTrip(forward);
        }
    }

    @OnTargets
    void aHandleOfAnotherTokenCountOrLayout(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> forward = forward(testGroup, inputs, BY_TOKEN);
            List<RankStep> byExpert = forward(testGroup, inputs, BY_EXPERT);
            assertRejected(testGroup, forward, 0, step -> step.tokens = step.tokens.slice(0, 12), "12", "13");
            assertRejected(testGroup, forward, 1, step -> step.routeBy = byExpert.get(1).keepIn, "handle", "EXPERT");
        }
    }

    @OnTargets(paths = {DataPath.FULL, DataPath.PROXY})
    void aHandleOfAnotherProtocol(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = TestGroup.open(
                target, TestGroup.spec(target, inputs).maxDecodeTokens(inputs.maxTokens()), inputs.ranks())) {
            List<RankStep> large = forward(testGroup, inputs, BY_TOKEN.withProtocol(Protocol.THROUGHPUT));
            List<RankStep> small = forward(testGroup, inputs, BY_TOKEN.withProtocol(Protocol.LOW_LATENCY));
            assertRejected(testGroup, large, 1, step -> step.routeBy = small.get(1).keepIn, "handle");
            assertRejected(testGroup, small, 0, step -> step.routeBy = large.get(0).keepIn, "handle");
        }
    }

    @OnTargets
    void aHandleWhoseDispatchWasRejectedIsEmptyUntilItIsFilledAgain(Target target) {
        Inputs.Stored inputs = builder(target).build();
        Inputs.Stored bad = builder(target).build();
        bad.ids(0).setLong(4, bad.experts());
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> good = forward(testGroup, inputs, BY_TOKEN);
            List<RankStep> rejected = forward(testGroup, inputs, BY_TOKEN);
            testGroup.runOnEach(rejected, step -> step.load(bad));
            assertAllSay(testGroup, rejected, 0, "token 1");
            // Rank 1's own routing was good, but it belongs to no batch.
            for (int culprit = 0; culprit < 2; culprit++) {
                assertRejected(
                        testGroup, good, culprit, step -> step.routeBy = rejected.get(step.rank()).keepIn, "handle");
            }
            testGroup.runOnEach(rejected, step -> step.load(inputs));
            testGroup.roundTrip(backward(testGroup, testGroup.roundTrip(rejected), inputs, BY_TOKEN));
        }
    }

    private static InputsBuilder builder(Target target) {
        return InputsBuilder.ofRanks(target.ranksWithLanes())
                .hidden(136)
                .router((token, k, drawn) -> (token + k) % 5 == 0 ? -1 : drawn);
    }

    private static List<RankStep> keeping(List<RankStep> steps) {
        steps.forEach(step -> step.keepIn = step.group.newHandle());
        return steps;
    }

    /** Runs a checked step that fills a new handle on each rank. */
    private static List<RankStep> forward(TestGroup testGroup, Inputs.Stored inputs, DispatchOptions options) {
        return testGroup.roundTrip(keeping(testGroup.prepare(inputs, options)));
    }

    /** Prepares to send the tokens of {@code gradients} by the handles of a forward step, and to sum them unweighted. */
    private static List<RankStep> backward(
            TestGroup testGroup, List<RankStep> forward, Inputs.Stored gradients, DispatchOptions options) {
        Inputs.Stored routing = forward.get(testGroup.firstLocalRank()).inputs;
        List<RankStep> steps = testGroup.prepare(InputsBuilder.routedLike(routing, gradients), options);
        steps.forEach(step -> {
            step.routeBy = forward.get(step.rank()).keepIn;
            step.combineOptions = CombineOptions.defaults().withWeighted(false);
        });
        return steps;
    }

    /** Corrupts one rank's backward dispatch, and then shows that the handles still work. */
    private static void assertRejected(
            TestGroup testGroup, List<RankStep> forward, int culprit, Consumer<RankStep> corrupt, String... words) {
        RankStep first = forward.get(testGroup.firstLocalRank());
        List<RankStep> steps = backward(testGroup, forward, first.inputs, first.options);
        testGroup.onRank(steps, culprit, corrupt);
        assertAllSay(testGroup, steps, culprit, words);
        testGroup.roundTrip(backward(testGroup, forward, first.inputs, first.options));
    }

    private static void assertAllSay(TestGroup testGroup, List<RankStep> steps, int culprit, String... words) {
        List<String> errors = testGroup.map(rank -> steps.get(rank.rank()).rejectedDispatch());
        assertThat(errors).containsOnly(errors.get(0));
        assertThat(errors.get(0)).containsPattern("rank " + culprit + "\\b").contains(words);
        testGroup.run(ExpertGroup::check);
    }
}
