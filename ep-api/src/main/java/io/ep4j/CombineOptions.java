package io.ep4j;

import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The options of a combine. Build one once and reuse it. It refers to its tensors, and does not own them. */
public final class CombineOptions {
    private static final CombineOptions DEFAULTS = new CombineOptions(true, null, null, null);

    private final boolean weighted;
    private final @Nullable Tensor outputs;
    private final @Nullable Tensor bias;
    private final @Nullable Tensor weightGradients;

    private CombineOptions(
            boolean weighted, @Nullable Tensor outputs, @Nullable Tensor bias, @Nullable Tensor weightGradients) {
        this.weighted = weighted;
        this.outputs = outputs;
        this.bias = bias;
        this.weightGradients = weightGradients;
    }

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

    /**
     * Returns whether layouts {@code EXPERT} and {@code MASKED} multiply each row by its routing weight; layout {@code
     * TOKEN} is always a plain sum. All ranks pass the same.
     */
    public boolean weighted() {
        return weighted;
    }

    /**
     * Returns the experts' outputs if they are not in {@link Dispatched#outputs()}, which costs one copy. The tensor
     * has the shape of {@code outputs()}, but in layouts {@code TOKEN} and {@code EXPERT} it may end after the last
     * row.
     */
    public @Nullable Tensor outputs() {
        return outputs;
    }

    /**
     * Returns a tensor that is added last to each token's sum, such as a shared expert's output. It has the shape and
     * type of the result, and may be the result itself.
     */
    public @Nullable Tensor bias() {
        return bias;
    }

    /**
     * Returns the FP32 {@code [tokens, topK]} tensor that combine fills from the experts' ranks' {@link
     * Dispatched#weightGradients()}. A skipped choice gets 0, and the repeats of an id all get the same value. Either
     * all ranks pass this tensor or none does.
     */
    public @Nullable Tensor weightGradients() {
        return weightGradients;
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof CombineOptions that && values().equals(that.values());
    }

    @Override
    public int hashCode() {
        return values().hashCode();
    }

    @Override
    public String toString() {
        return "CombineOptions[weighted=" + weighted + ", outputs=" + outputs + ", bias=" + bias + ", weightGradients="
                + weightGradients + "]";
    }

    private List<?> values() {
        return Arrays.asList(weighted, outputs, bias, weightGradients);
    }
}
