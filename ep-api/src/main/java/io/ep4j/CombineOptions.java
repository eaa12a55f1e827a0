package io.ep4j;

import org.jspecify.annotations.Nullable;

/**
 * How a combine sums. Build one once and reuse it. Its tensors are borrowed.
 *
 * @param weighted whether layouts {@code EXPERT} and {@code MASKED} multiply each row by its routing weight; layout
 *     {@code TOKEN} is always a plain sum. All ranks pass the same
 * @param outputs the experts' outputs, where they are not in {@link Dispatched#outputs()}; this costs one copy. It has
 *     that tensor's shape, but in layouts {@code TOKEN} and {@code EXPERT} may stop after the last row
 * @param bias added last to each token's sum, such as a shared expert's output; shaped and typed like the result, which
 *     it may be
 * @param weightGradients FP32 {@code [tokens, topK]}, to fill from the owners' {@link Dispatched#weightGradients()}; a
 *     skipped slot gets 0, and repeats of an id the same value. All ranks pass one, or none does
 */
public record CombineOptions(
        boolean weighted,
        @Nullable Tensor outputs,
        @Nullable Tensor bias,
        @Nullable Tensor weightGradients) {
    private static final CombineOptions DEFAULTS = new CombineOptions(true, null, null, null);

    /** Returns a weighted sum of {@link Dispatched#outputs()}. */
    public static CombineOptions defaults() {
        return DEFAULTS;
    }

    public CombineOptions withWeighted(boolean value) {
        return new CombineOptions(value, outputs, bias, weightGradients);
    }

    public CombineOptions withOutputs(Tensor value) {
        return new CombineOptions(weighted, value, bias, weightGradients);
    }

    public CombineOptions withBias(Tensor value) {
        return new CombineOptions(weighted, outputs, value, weightGradients);
    }

    public CombineOptions withWeightGradients(Tensor value) {
        return new CombineOptions(weighted, outputs, bias, value);
    }
}
