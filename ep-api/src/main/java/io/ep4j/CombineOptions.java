package io.ep4j;

import org.jspecify.annotations.Nullable;

/**
 * How a combine sums. Build one once and reuse it.
 *
 * @param weighted whether layouts {@code EXPERT} and {@code MASKED} multiply each row by its routing weight; layout
 *     {@code TOKEN} is always a plain sum. All ranks pass the same
 * @param outputs the experts' outputs, borrowed, where they are not in {@link Dispatched#outputs()}; this costs one
 *     copy. It has that tensor's shape, but in layouts {@code TOKEN} and {@code EXPERT} may stop after the last row
 */
public record CombineOptions(boolean weighted, @Nullable Tensor outputs) {
    private static final CombineOptions DEFAULTS = new CombineOptions(true, null);

    /** Returns a weighted sum of {@link Dispatched#outputs()}. */
    public static CombineOptions defaults() {
        return DEFAULTS;
    }

    public CombineOptions withWeighted(boolean value) {
        return new CombineOptions(value, outputs);
    }

    public CombineOptions withOutputs(Tensor value) {
        return new CombineOptions(weighted, value);
    }
}
