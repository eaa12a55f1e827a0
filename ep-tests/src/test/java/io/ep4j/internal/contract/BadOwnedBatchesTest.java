package io.ep4j.internal.contract;

import static io.ep4j.internal.contract.harness.StepKind.COUNTED;
import static io.ep4j.internal.contract.harness.StepKind.FIXED_SIZE;
import static io.ep4j.topology.DataPath.FULL;
import static io.ep4j.topology.DataPath.PROXY;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import io.ep4j.BatchBuffers;
import io.ep4j.CountedDispatch;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.DispatchOptions;
import io.ep4j.EpException.Code;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.HandleStep;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.OwnedStep;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Rejection;
import io.ep4j.internal.contract.harness.StepKind;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.List;
import java.util.function.BiFunction;

/** A bad owned dispatch on one rank gives every rank the same error, once, and the next call works. */
class BadOwnedBatchesTest {
    private static final int MAX_TOKENS = 4;
    private static final int HIDDEN = 136;
    private static final DispatchOptions BY_TOKEN = DispatchOptions.defaults();
    private static final DispatchOptions BY_EXPERT = BY_TOKEN.withLayout(Layout.EXPERT);

    /**
     * A way to make one rank's buffers invalid.
     *
     * @param word what the error must mention, besides the rank
     */
    private record BadBuffer(String word, BiFunction<OwnedStep, BatchBuffers, BatchBuffers> edit) {}

    private static final List<BadBuffer> BAD_BUFFERS = List.of(
            new BadBuffer("rows", (step, good) -> withRows(step, reshaped(step.rows, step.bufferRows, HIDDEN - 1))),
            new BadBuffer("BF16", (step, good) -> withRows(step, step.given(step.outputStorage))),
            new BadBuffer("cuda:63", (step, good) -> withRows(step, elsewhere(step.given(step.rows)))),
            new BadBuffer(
                    "scales",
                    (step, good) -> BatchBuffers.of(step.given(step.rows)).withHandleMemory(step.handleMemory)),
            new BadBuffer("scales", (step, good) -> good.withScales(reshaped(step.scales, step.bufferRows, 1))),
            new BadBuffer(
                    "handle",
                    (step, good) -> BatchBuffers.of(step.given(step.rows)).withScales(step.given(step.scales))),
            new BadBuffer(
                    "handle", (step, good) -> good.withHandleMemory(step.handleMemory.slice(0, step.handleBytes - 1))),
            new BadBuffer(
                    "handle", (step, good) -> good.withHandleMemory(step.handleMemory.slice(4, step.handleBytes + 4))),
            new BadBuffer("ids", (step, good) -> good.withExpertIds(step.given(step.rowWeights))),
            new BadBuffer("ids", (step, good) -> good.withExpertIds(step.given(step.sourceRanks))),
            new BadBuffer("weights", (step, good) -> good.withWeights(step.given(step.rowIds))),
            new BadBuffer(
                    "source",
                    (step, good) ->
                            good.withSourceRanks(step.given(step.sourceRanks).withStrides(0))),
            new BadBuffer("source", (step, good) -> good.withSourceTokens(elsewhere(step.given(step.sourceTokens)))),
            new BadBuffer("counts", (step, good) -> good.withExpertCounts(step.expertCounts.slice(0, 1))),
            new BadBuffer("count", (step, good) -> good.withRowCount(retyped(step.rowCount, DataType.FP32))));

    /** Every rank receives rows, and a counted batch takes several rounds. */
    private static InputsBuilder builder(Target target, StepKind<?> kind) {
        int experts = 2 * target.ranksWithLanes() + 1;
        return InputsBuilder.ofRanks(target.ranksWithLanes())
                .hidden(HIDDEN)
                .tokens(kind == COUNTED ? 3 * MAX_TOKENS : MAX_TOKENS)
                .router((token, k, drawn) -> k == 0 ? token % experts : drawn);
    }

    private static TestGroup open(Target target) {
        Inputs.Stored inputs = builder(target, FIXED_SIZE).build();
        return TestGroup.open(target, TestGroup.spec(target, inputs).maxDecodeTokens(MAX_TOKENS), inputs.ranks());
    }

    @OnTargets(paths = {FULL, PROXY})
    void aBadBuffer(Target target) {
        try (TestGroup testGroup = open(target)) {
            for (StepKind<OwnedStep> kind : List.of(COUNTED, FIXED_SIZE)) {
                List<OwnedStep> steps =
                        testGroup.prepare(kind, builder(target, kind).build(), BY_TOKEN.withCastToFp8(true));
                for (BadBuffer bad : BAD_BUFFERS) {
                    testGroup.onRank(
                            steps,
                            1,
                            step -> step.editBuffers = good -> bad.edit().apply(step, good));
                    Rejection.ofDispatch(testGroup, steps)
                            .hasCode(Code.BAD_ARGUMENT)
                            .blames(1)
                            .mentions(bad.word());
                    testGroup.runOnEach(steps, step -> {
                        step.editBuffers = good -> good;
                        step.overwriteBuffers();
                    });
                    testGroup.roundTrip(steps);
                }
            }
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void oneRowTooFewForACountedDispatchOrItsReplay(Target target) {
        Inputs.Stored inputs = builder(target, COUNTED).build();
        try (TestGroup testGroup = open(target)) {
            for (DispatchOptions options : List.of(BY_TOKEN, BY_EXPERT.withExpertAlignment(8))) {
                List<OwnedStep> steps = testGroup.prepare(COUNTED, inputs, options);
                testGroup.onRank(steps, 1, step -> step.spareRows = -1);
                Rejection.ofDispatch(testGroup, steps).blames(1).mentions("rows");
                testGroup.runOnEach(steps, OwnedStep::checkNothingIsOverrun);
                steps.forEach(step -> step.spareRows = 0);
                testGroup.roundTrip(steps);

                List<HandleStep> replay = testGroup.prepareReplay(steps, inputs);
                testGroup.onRank(replay, 1, step -> ((OwnedStep) step).bufferRows--);
                Rejection.ofDispatch(testGroup, replay).blames(1).mentions("rows");
                testGroup.runOnEach(replay, step -> ((OwnedStep) step).checkNothingIsOverrun());
                testGroup.roundTrip(testGroup.prepareReplay(steps, inputs));
            }
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void aBadIdLateInALargeBatch(Target target) {
        InputsBuilder inputsBuilder = builder(target, COUNTED).tokens(3, 10 * MAX_TOKENS);
        Inputs.Stored bad = inputsBuilder.build();
        int token = 10 * MAX_TOKENS - 2;
        bad.ids(1).setLong(token * bad.topK() + 2, bad.experts());
        try (TestGroup testGroup = open(target)) {
            for (DispatchOptions options : testGroup.layoutVariants()) {
                Rejection.ofDispatch(testGroup, testGroup.prepare(COUNTED, bad, options))
                        .hasCode(Code.BAD_EXPERT_ID)
                        .blames(1)
                        .hasDetail("token", token)
                        .hasDetail("position", 2)
                        .hasDetail("id", bad.experts());
                testGroup.roundTrip(testGroup.prepare(COUNTED, inputsBuilder.build(), options));
            }
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void badTokensOrOptions(Target target) {
        try (TestGroup testGroup = open(target)) {
            for (StepKind<OwnedStep> kind : List.of(COUNTED, FIXED_SIZE)) {
                Inputs.Stored inputs = builder(target, kind).build();
                List<OwnedStep> steps = testGroup.prepare(kind, inputs, BY_TOKEN);
                testGroup.onRank(steps, 1, step -> step.ids = step.ids.slice(0, 1));
                Rejection.ofDispatch(testGroup, steps)
                        .hasCode(Code.BAD_ARGUMENT)
                        .blames(1)
                        .mentions("ids");

                steps = testGroup.prepare(kind, inputs, BY_TOKEN);
                testGroup.onRank(steps, 1, step -> step.options = BY_TOKEN.withProtocol(Protocol.LOW_LATENCY));
                Rejection.ofDispatch(testGroup, steps)
                        .hasCode(Code.BAD_ARGUMENT)
                        .blames(1)
                        .mentions("LOW_LATENCY");

                steps = testGroup.prepare(kind, inputs, BY_EXPERT);
                testGroup.onRank(steps, 1, step -> step.options = BY_TOKEN.withLayout(Layout.MASKED));
                Rejection.ofDispatch(testGroup, steps)
                        .hasCode(Code.BAD_ARGUMENT)
                        .blames(1)
                        .mentions("MASKED");

                List<OwnedStep> byToken = testGroup.prepare(kind, inputs, BY_TOKEN);
                List<OwnedStep> byExpert = testGroup.prepare(kind, inputs, BY_EXPERT);
                Rejection.of(
                                testGroup,
                                rank -> (rank.rank() == 1 ? byExpert : byToken)
                                        .get(rank.rank())
                                        .dispatch())
                        .hasCode(Code.OPTIONS_DIFFER);
                testGroup.roundTrip(byToken);
            }
        }
    }

    /** The reference checks that a borrowed batch's ids are -1 past its last row. */
    @OnTargets(paths = {FULL, PROXY})
    void aRejectedOwnedDispatchLeavesNoStaleIdsForABorrowedOne(Target target) {
        Inputs.Stored full = builder(target, FIXED_SIZE).build();
        Inputs.Stored tiny = builder(target, FIXED_SIZE).tokens(1, 0).build();
        Inputs.Stored badId = builder(target, FIXED_SIZE).build();
        badId.ids(1).setLong(0, -2);
        try (TestGroup testGroup = open(target)) {
            for (DispatchOptions layout : testGroup.layoutVariants()) {
                DispatchOptions options = layout.withProtocol(Protocol.THROUGHPUT);
                for (StepKind<OwnedStep> kind : List.of(COUNTED, FIXED_SIZE)) {
                    List<OwnedStep> badBuffer = testGroup.prepare(kind, full, options);
                    testGroup.onRank(badBuffer, 1, step -> step.editBuffers = good -> good.withWeights(step.rowIds));
                    for (List<OwnedStep> bad : List.of(badBuffer, testGroup.prepare(kind, badId, options))) {
                        testGroup.roundTrip(full, options);
                        Rejection.ofDispatch(testGroup, bad).blames(1);
                        testGroup.roundTrip(tiny, options);
                    }
                }
            }
        }
    }

    /** The rank's peers are not told, and need not be: no call was made. */
    @OnTargets(paths = {FULL, PROXY})
    void callsOutOfOrderAreRejectedAtOnceAndChangeNothing(Target target) {
        Inputs.Stored inputs = builder(target, FIXED_SIZE).build();
        try (TestGroup testGroup = open(target)) {
            List<RankStep> borrowed = testGroup.prepare(inputs, BY_TOKEN);
            List<OwnedStep> counted = testGroup.prepare(COUNTED, inputs, BY_TOKEN);
            List<OwnedStep> fixed = testGroup.dispatch(testGroup.prepare(FIXED_SIZE, inputs, BY_TOKEN));
            List<HandleStep> replay = testGroup.prepareReplay(fixed, inputs);
            int first = testGroup.firstLocalRank();
            List<Runnable> ownedCalls = List.of(
                    counted.get(first)::dispatch,
                    fixed.get(first)::dispatch,
                    replay.get(first)::dispatch,
                    fixed.get(first)::combine);

            testGroup.dispatch(borrowed);
            ownedCalls.forEach(call ->
                    assertThatIllegalStateException().isThrownBy(call::run).withMessageContaining("open"));
            testGroup.combine(borrowed);

            List<CountedDispatch> begun = testGroup.map(rank -> {
                OwnedStep step = counted.get(rank.rank());
                return rank.beginDispatch(step.tokens, step.routing(), step.options);
            });
            ownedCalls.forEach(call -> assertThatIllegalStateException().isThrownBy(call::run));
            assertThatIllegalStateException().isThrownBy(borrowed.get(first)::dispatch);
            testGroup.runOnEach(counted, step -> step.receive(begun.get(step.rank())));
            assertThatIllegalStateException()
                    .isThrownBy(() -> counted.get(first).receive(begun.get(first)));
            testGroup.runOnEach(counted, RankStep::checkDispatchAndRunExperts);
            testGroup.combine(counted);
            testGroup.combine(fixed);
        }
    }

    private static BatchBuffers withRows(OwnedStep step, Tensor rows) {
        return BatchBuffers.of(rows).withScales(step.given(step.scales)).withHandleMemory(step.handleMemory);
    }

    private static Tensor reshaped(Tensor tensor, long... shape) {
        return Tensor.ofAddress(tensor.address(), tensor.device(), tensor.type(), shape);
    }

    private static Tensor retyped(Tensor tensor, DataType type) {
        return Tensor.ofAddress(tensor.address(), tensor.device(), type, tensor.shape());
    }

    private static Tensor elsewhere(Tensor tensor) {
        return Tensor.ofAddress(tensor.address(), DeviceId.cuda(63), tensor.type(), tensor.shape());
    }
}
