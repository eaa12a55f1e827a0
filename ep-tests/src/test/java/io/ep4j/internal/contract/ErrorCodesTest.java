package io.ep4j.internal.contract;

import static io.ep4j.internal.contract.harness.StepKind.COUNTED;
import static io.ep4j.internal.contract.harness.StepKind.KEPT;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.ep4j.BadCallException;
import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.EpException;
import io.ep4j.EpException.Code;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupFailedException;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.HandleStep;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Rejection;
import io.ep4j.internal.contract.harness.StepKind;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.List;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;

/** An error has a stable code and its numbers, the same on every rank, so that a program can act on it. */
class ErrorCodesTest {
    private static final int MAX_TOKENS = 6;
    private static final DispatchOptions BY_TOKEN = DispatchOptions.defaults();
    private static final DispatchOptions BY_EXPERT = BY_TOKEN.withLayout(Layout.EXPERT);

    private static InputsBuilder builder(Target target) {
        return InputsBuilder.forTarget(target).hidden(24).tokens(MAX_TOKENS);
    }

    /** Returns the kinds of step that {@code maxTokens} and the capacity apply to. */
    private static List<StepKind<?>> limitedKinds(Target target) {
        return StepKind.all(target).stream()
                .filter(kind -> kind != COUNTED && kind != KEPT)
                .toList();
    }

    @OnTargets
    void tooManyTokens(Target target) {
        int[] tokens = new int[target.ranks()];
        tokens[1] = MAX_TOKENS + 3;
        Inputs.Stored inputs = builder(target).tokens(tokens).build();
        var spec = TestGroup.spec(target, builder(target).build()).maxDecodeTokens(MAX_TOKENS);
        try (TestGroup testGroup = TestGroup.open(target, spec, target.ranks())) {
            for (StepKind<?> kind : limitedKinds(target)) {
                Rejection.ofDispatch(testGroup, testGroup.prepare(kind, inputs, BY_TOKEN))
                        .hasCode(Code.TOO_MANY_TOKENS)
                        .blames(1)
                        .hasDetail("tokens", MAX_TOKENS + 3)
                        .hasDetail("maxTokens", MAX_TOKENS);
            }
        }
        try (TestGroup testGroup = TestGroup.open(target, spec.maxTokens(20).maxDecodeTokens(2), target.ranks())) {
            Rejection.ofDispatch(testGroup, testGroup.prepare(inputs, BY_TOKEN.withProtocol(Protocol.LOW_LATENCY)))
                    .hasCode(Code.TOO_MANY_TOKENS)
                    .hasDetail("tokens", MAX_TOKENS + 3)
                    .hasDetail("maxTokens", 2);
        }
    }

    @OnTargets
    void aBadExpertId(Target target) {
        int last = target.ranks() - 1;
        try (TestGroup testGroup = TestGroup.open(target, builder(target).build())) {
            for (StepKind<?> kind : StepKind.all(target)) {
                for (long id : new long[] {-2, (1L << 40) + 1}) {
                    Inputs.Stored inputs = builder(target).build();
                    inputs.ids(last).setLong(4 * inputs.topK() + 1, id);
                    Rejection.ofDispatch(testGroup, testGroup.prepare(kind, inputs, BY_EXPERT))
                            .hasCode(Code.BAD_EXPERT_ID)
                            .blames(last)
                            .hasDetail("token", 4)
                            .hasDetail("position", 1)
                            .hasDetail("id", id);
                }
            }
        }
    }

    @OnTargets
    void overCapacityGivesTheRowsThatAreNeeded(Target target) {
        int tokens = MAX_TOKENS * target.ranks();
        // Rank 1 holds experts 2 and 3.
        Inputs.Stored inputs = builder(target)
                .experts(2 * target.ranks())
                .router((token, k, drawn) -> 2 + k % 2)
                .build();
        try (TestGroup testGroup =
                TestGroup.open(target, TestGroup.spec(target, inputs).maxReceivedRows(5), target.ranks())) {
            for (StepKind<?> kind : limitedKinds(target)) {
                for (DispatchOptions options : List.of(BY_TOKEN, BY_EXPERT)) {
                    Rejection.ofDispatch(testGroup, testGroup.prepare(kind, inputs, options))
                            .hasCode(Code.OVER_CAPACITY)
                            .blames(1)
                            .hasDetail("rows", options.layout() == Layout.TOKEN ? tokens : 2L * tokens)
                            .hasDetail("capacity", 5);
                }
            }
        }
    }

    @OnTargets
    void badArgumentsOptionsAndHandles(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.prepare(inputs, BY_TOKEN);
            testGroup.onRank(steps, 1, step -> step.weights = step.ids);
            Rejection.ofDispatch(testGroup, steps).hasCode(Code.BAD_ARGUMENT).blames(1);

            steps = testGroup.prepare(inputs, BY_TOKEN);
            testGroup.onRank(steps, 1, step -> step.options = BY_EXPERT);
            Rejection.ofDispatch(testGroup, steps).hasCode(Code.OPTIONS_DIFFER);

            List<HandleStep> first = testGroup.dispatch(testGroup.prepare(KEPT, inputs, BY_TOKEN));
            List<HandleStep> second = testGroup.dispatch(testGroup.prepare(KEPT, inputs, BY_TOKEN));
            testGroup.onRank(first, 1, step -> step.handle = second.get(1).handle);
            Rejection.ofCombine(testGroup, first).hasCode(Code.HANDLES_DIFFER);

            testGroup.onRank(second, 1, step -> step.handle.close());
            Rejection.ofCombine(testGroup, second).hasCode(Code.INVALID_HANDLE).blames(1);

            steps = testGroup.dispatch(testGroup.prepare(inputs, BY_TOKEN));
            testGroup.onRank(
                    steps,
                    1,
                    step -> step.combineOptions = CombineOptions.defaults().withBias(step.weights));
            Rejection.ofCombine(testGroup, steps).hasCode(Code.BAD_ARGUMENT).blames(1);
        }
    }

    @OnTargets
    void tooFewOutputsForAnOpenBatch(Target target) {
        Inputs.Stored inputs = builder(target).router((token, k, drawn) -> 0).build();
        int rows = MAX_TOKENS * target.ranks();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.prepare(inputs, BY_TOKEN);
            testGroup.dispatch(steps);
            testGroup.onRank(
                    steps,
                    0,
                    step -> step.combineOptions = CombineOptions.defaults()
                            .withOutputs(step.group.allocate(DataType.BF16, rows - 2, inputs.hidden())));
            Rejection.ofCombine(testGroup, steps)
                    .hasCode(Code.TOO_FEW_OUTPUTS)
                    .blames(0)
                    .hasDetail("rows", rows - 2)
                    .hasDetail("neededRows", rows);
        }
    }

    @OnTargets
    void pollThrowsAnErrorThatTheHostKnowsOfOnce(Target target) {
        Inputs.Stored bad = builder(target).build();
        bad.ids(1).setLong(0, -2);
        try (TestGroup testGroup = TestGroup.open(target, bad)) {
            testGroup.run(ExpertGroup::poll);
            testGroup.runOnEach(testGroup.prepare(bad, BY_TOKEN), step -> {
                // On the CPU the dispatch itself throws.
                assertHasCode(Code.BAD_EXPERT_ID, () -> {
                    step.dispatch();
                    step.batch.close();
                    step.lane.synchronize();
                    step.group.poll();
                });
                step.group.poll();
                step.group.check();
            });
            testGroup.roundTrip(builder(target).build(), BY_TOKEN);
        }
    }

    /** Rank 1 dispatches only after the others' polls have returned, so a poll that waited would time out. */
    @OnTargets(gpuOnly = true)
    void pollDoesNotWaitForTheStream(Target target) {
        Inputs.Stored bad = builder(target).build();
        bad.ids(1).setLong(0, -2);
        try (TestGroup testGroup = TestGroup.open(target, bad)) {
            List<RankStep> steps = testGroup.prepare(bad, BY_TOKEN);
            testGroup.runOnEach(steps, step -> {
                if (step.rank() != 1) {
                    step.dispatch();
                    step.group.poll();
                }
            });
            testGroup.runOnEach(
                    steps,
                    step -> assertThatExceptionOfType(BadCallException.class).isThrownBy(() -> {
                        if (step.rank() == 1) {
                            step.dispatch();
                        }
                        step.lane.synchronize();
                        step.group.poll();
                    }));
        }
    }

    @OnTargets(threadsOnly = true)
    void aGroupThatHasFailed(Target target) {
        Inputs.Stored inputs = builder(target).build();
        TestGroup testGroup = TestGroup.open(target, inputs);
        Throwable closing;
        try {
            List<RankStep> steps = testGroup.prepare(inputs, BY_TOKEN);
            testGroup.ranks().get(1).abort("the test ends the group");
            assertHasCode(Code.GROUP_FAILED, testGroup.ranks().get(1)::poll);
            testGroup.runOnEach(
                    steps,
                    step -> assertHasCode(Code.GROUP_FAILED, () -> {
                        step.dispatch();
                        step.group.check();
                    }));
        } finally {
            closing = catchThrowable(testGroup::close);
        }
        if (closing != null) {
            assertThat(closing).isInstanceOf(GroupFailedException.class);
        }
    }

    @Test
    void errorsBeforeAGroupIsOpen() {
        assertHasCode(Code.BAD_CONFIG, () -> GroupSpec.builder().lanes(0).build());
        // Path full needs GPUs to cross hosts.
        GroupOptions impossible = GroupOptions.defaults()
                .with("device", "cpu")
                .with("simulate.hosts", "1,1")
                .with("path", "full");
        assertHasCode(
                Code.SETUP_FAILED,
                () -> ExpertGroup.openLocal(GroupSpec.withoutExperts(), 2, impossible)
                        .close());
        EpException callersOwn = new EpException("made by a caller");
        assertThat(callersOwn.code()).isEqualTo(Code.OTHER);
        assertThat(callersOwn.details()).isEmpty();
    }

    private static void assertHasCode(Code code, ThrowingCallable call) {
        assertThatExceptionOfType(EpException.class)
                .isThrownBy(call)
                .satisfies(
                        error -> assertThat(error.code()).as(error.getMessage()).isEqualTo(code));
    }
}
