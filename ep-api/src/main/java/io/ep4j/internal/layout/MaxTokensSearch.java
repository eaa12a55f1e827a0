package io.ep4j.internal.layout;

import io.ep4j.BadConfigException;
import io.ep4j.Footprint;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import java.util.function.Function;
import java.util.function.IntPredicate;
import java.util.function.Predicate;
import java.util.stream.IntStream;

/** Finds the largest {@code maxTokens} whose footprint fits a budget. */
final class MaxTokensSearch {
    private static final int MAX_TOKENS = 1 << 22;

    private final GroupSpec spec;
    private final Predicate<Footprint> budget;
    private final Function<GroupSpec, GroupLayout> layoutOf;

    MaxTokensSearch(GroupSpec spec, Predicate<Footprint> budget, Function<GroupSpec, GroupLayout> layoutOf) {
        this.spec = spec;
        this.budget = budget;
        this.layoutOf = layoutOf;
    }

    /**
     * The footprint grows with the tokens, except that it drops where a layout's default capacity stops being the worst
     * case. Each range between those points is therefore searched separately.
     */
    int largest() {
        int[] starts = IntStream.of(0, lastWorstCase(Layout.TOKEN), lastWorstCase(Layout.EXPERT), MAX_TOKENS)
                .sorted()
                .toArray();
        for (int i = starts.length - 1; i > 0; i--) {
            int found = lastTrue(starts[i - 1], starts[i], this::fits);
            if (found > starts[i - 1]) {
                return found;
            }
        }
        return 0;
    }

    private int lastWorstCase(Layout layout) {
        Capacity one = layoutOf.apply(withMaxTokens(1)).capacity;
        return lastTrue(
                0,
                MAX_TOKENS,
                tokens ->
                        new Capacity(withMaxTokens(tokens), one.ranks(), 0).rows(layout) == one.rows(layout) * tokens);
    }

    private boolean fits(int tokens) {
        try {
            return budget.test(layoutOf.apply(withMaxTokens(tokens)).footprint());
        } catch (BadConfigException tooLarge) {
            return false;
        }
    }

    private GroupSpec withMaxTokens(int tokens) {
        return spec.toBuilder()
                .maxTokens(tokens)
                .maxDecodeTokens(Math.min(tokens, spec.maxDecodeTokens()))
                .build();
    }

    /**
     * Returns the last value above {@code floor}, up to {@code ceiling}, that passes the test; or {@code floor} if none
     * does.
     */
    private static int lastTrue(int floor, int ceiling, IntPredicate test) {
        int passing = floor;
        int failing = ceiling + 1;
        while (failing - passing > 1) {
            int middle = (passing + failing) >>> 1;
            if (test.test(middle)) {
                passing = middle;
            } else {
                failing = middle;
            }
        }
        return passing;
    }
}
