package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.ep4j.BadCallException;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupFailedException;
import io.ep4j.GroupOptions;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.List;
import java.util.function.Consumer;
import org.assertj.core.api.ThrowableAssertAlternative;

/** What ends a group, and how groups and batches close. */
class LifecycleTest {
    @OnTargets
    void aSilentPeerEndsTheGroupAndIsNamed(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        GroupOptions impatient = target.options(inputs.ranks()).with("timeout", "500ms");
        untilItFails(TestGroup.open(target, TestGroup.spec(target, inputs), inputs.ranks(), impatient), testGroup -> {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            testGroup.runOnEach(steps, step -> {
                if (step.rank() != 1) {
                    assertFails(step).withMessageMatching("(?s).*ranks? 1\\b.*");
                    assertFails(step);
                }
            });
        });
    }

    @OnTargets
    void ranksMakingDifferentCallsEndTheGroup(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        untilItFails(TestGroup.open(target, inputs), testGroup -> {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            testGroup.runOnEach(steps, RankStep::dispatch);
            testGroup.runOnEach(steps, step -> {
                if (step.rank() == 1) {
                    step.batch.close();
                    assertFails(step).withMessageContainingAll("dispatch", "combine");
                } else {
                    assertThatExceptionOfType(GroupFailedException.class)
                            .isThrownBy(() -> {
                                step.combine();
                                step.group.check();
                            })
                            .withMessageContainingAll("dispatch", "combine");
                }
            });
        });
    }

    /** The rank's peers are not told, and need not be: no call was made. */
    @OnTargets
    void callsOutOfOrderAreRejectedAtOnceAndChangeNothing(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            RankStep first = steps.get(testGroup.firstLocalRank());
            testGroup.runOnEach(steps, RankStep::dispatch);
            testGroup.runOnEach(steps, RankStep::checkDispatchAndRunExperts);
            assertThatIllegalStateException().isThrownBy(first::dispatch).withMessageContaining("still open");
            testGroup.runOnEach(steps, step -> step.lane.combine(step.batch, step.result));
            assertThatIllegalStateException().isThrownBy(first::combine).withMessageContaining("once");
            assertThatIllegalStateException().isThrownBy(first.batch::rows).withMessageContaining("closed");
            testGroup.runOnEach(steps, RankStep::checkCombine);
            steps.forEach(step -> step.batch.close());
            testGroup.roundTrip(steps);
        }
    }

    @OnTargets
    void closingTwiceIsSafeAndCallsAfterItAreRejected(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        TestGroup testGroup = TestGroup.open(target, inputs);
        List<RankStep> steps;
        try (testGroup) {
            steps = testGroup.roundTrip(inputs, DispatchOptions.defaults());
            steps.forEach(step -> step.batch.close());
            testGroup.roundTrip(steps);
        }
        testGroup.close();
        testGroup.ranks().forEach(ExpertGroup::close);
        RankStep first = steps.get(testGroup.firstLocalRank());
        first.batch.close();
        assertThatThrownBy(first::dispatch).hasMessageContaining("closed");
    }

    @OnTargets
    void aGroupClosesWithABatchStillOpen(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        List<RankStep> steps;
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            testGroup.runOnEach(steps, RankStep::dispatch);
        }
        steps.forEach(step -> assertThatThrownBy(step.batch::rowCount).hasMessageContaining("closed"));
    }

    @OnTargets(gpuOnly = true)
    void closeThrowsAnErrorThatNobodyAskedFor(Target target) {
        Inputs.Stored inputs = InputsBuilder.forTarget(target).build();
        inputs.ids(1).setLong(0, inputs.experts());
        TestGroup testGroup = TestGroup.open(target, inputs);
        assertThatExceptionOfType(BadCallException.class)
                .isThrownBy(() -> {
                    try (testGroup) {
                        testGroup.runOnEach(testGroup.prepare(inputs, DispatchOptions.defaults()), RankStep::dispatch);
                    }
                })
                .withMessageContaining("rank 1");
        testGroup.close();
    }

    @OnTargets
    void twoGroupsMayBeOpenAtOnce(Target target) {
        Inputs.Stored one = InputsBuilder.ofRanks(target.ranksOr(3)).build();
        Inputs.Stored other =
                InputsBuilder.ofRanks(target.ranksOr(2)).hidden(72).topK(2).build();
        try (TestGroup first = TestGroup.open(target, one);
                TestGroup second = TestGroup.open(target.forSecondGroup(), other)) {
            List<RankStep> held = first.prepare(one, DispatchOptions.defaults());
            first.runOnEach(held, RankStep::dispatch);
            first.runOnEach(held, RankStep::checkDispatchAndRunExperts);
            second.roundTrip(other, DispatchOptions.defaults());
            first.runOnEach(held, RankStep::combine);
            first.runOnEach(held, RankStep::checkCombine);
        }
    }

    private static ThrowableAssertAlternative<GroupFailedException> assertFails(RankStep step) {
        return assertThatExceptionOfType(GroupFailedException.class).isThrownBy(() -> {
            step.dispatch();
            step.batch.close();
            step.group.check();
        });
    }

    /** Runs a test that ends its group. Closing may then throw the failure once more, for a rank that had not seen it. */
    private static void untilItFails(TestGroup testGroup, Consumer<TestGroup> test) {
        Throwable closing;
        try {
            test.accept(testGroup);
        } finally {
            closing = catchThrowable(testGroup::close);
        }
        if (closing != null) {
            assertThat(closing).isInstanceOf(GroupFailedException.class);
        }
    }
}
