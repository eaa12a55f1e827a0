package io.ep4j.internal.contract.harness;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.EpException;
import io.ep4j.ExpertGroup;
import java.util.List;
import java.util.TreeMap;
import java.util.function.Consumer;

/** The error of a call that all ranks rejected, with assertions about it. */
public final class Rejection {
    private final BadCallException error;

    private Rejection(BadCallException error) {
        this.error = error;
    }

    /** Makes a call on all ranks. Each rank must get the same code, details and message, exactly once. */
    public static Rejection of(TestGroup testGroup, Consumer<ExpertGroup> call) {
        List<BadCallException> errors = testGroup.map(rank -> catchThrowableOfType(BadCallException.class, () -> {
            call.accept(rank);
            // The group does not know of a graph's launch.
            rank.synchronize();
            rank.check();
        }));
        List<String> texts = testGroup.map(rank -> describe(errors.get(rank.rank())));
        assertThat(texts).as("the ranks' errors").doesNotContain(describe(null)).containsOnly(texts.get(0));
        testGroup.run(ExpertGroup::check);
        return new Rejection(errors.get(testGroup.firstLocalRank()));
    }

    /** Makes a dispatch that must be rejected. On a GPU the call may return a batch, which is closed. */
    public static Rejection ofDispatch(TestGroup testGroup, List<? extends RankStep> steps) {
        Rejection rejection = of(testGroup, rank -> steps.get(rank.rank()).dispatch());
        steps.stream().filter(step -> step.batch != null).forEach(step -> step.batch.close());
        return rejection;
    }

    /** Makes a combine that must be rejected, and must fill every rank's result with NaN. */
    public static Rejection ofCombine(TestGroup testGroup, List<? extends RankStep> steps) {
        testGroup.runOnEach(steps, RankStep::overwriteResult);
        Rejection rejection = of(testGroup, rank -> steps.get(rank.rank()).combine());
        testGroup.runOnEach(steps, step -> {
            for (float value : step.downloadResult().floats()) {
                assertThat(value)
                        .as("rank %d's result after: %s", step.rank(), rejection.error.getMessage())
                        .isNaN();
            }
        });
        return rejection;
    }

    private static String describe(BadCallException error) {
        return error == null
                ? "no error"
                : error.code() + " " + new TreeMap<>(error.details()) + " " + error.getMessage();
    }

    /** Asserts the code, and that the details name some rank. */
    public Rejection hasCode(EpException.Code code) {
        assertThat(error.code()).as(describe(error)).isEqualTo(code);
        assertThat(error.details()).as(describe(error)).containsKey("rank");
        return this;
    }

    /** Asserts that the details and the message name this rank. */
    public Rejection blames(int rank) {
        assertThat(error.getMessage()).containsPattern("rank " + rank + "\\b");
        return hasDetail("rank", rank);
    }

    public Rejection hasDetail(String name, long value) {
        assertThat(error.details()).as(describe(error)).containsEntry(name, value);
        return this;
    }

    /** Asserts that the message has these words, in any case. */
    public Rejection mentions(String... words) {
        for (String word : words) {
            assertThat(error.getMessage()).containsIgnoringCase(word);
        }
        return this;
    }
}
