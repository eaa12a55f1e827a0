package io.ep4j;

import java.util.Objects;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** The options of a combine. Build one once and reuse it. It refers to its tensors, and does not own them. */
public final class CombineOptions {
    private static final CombineOptions DEFAULTS = new CombineOptions(new Values());

    private final Values values;

    private CombineOptions(Values values) {
        if (values.sms < 0) {
            throw new BadConfigException("sms is " + values.sms + "; give 1 or more, or 0 for the default");
        }
        this.values = values;
    }

    /** Returns a weighted sum of {@link Dispatched#outputs()}. */
    public static CombineOptions defaults() {
        return DEFAULTS;
    }

    public CombineOptions withWeighted(boolean value) {
        return with(copy -> copy.weighted = value);
    }

    public CombineOptions withWeights(Tensor value) {
        return with(copy -> copy.weights = value);
    }

    public CombineOptions withOutputs(Tensor value) {
        return with(copy -> copy.outputs = value);
    }

    public CombineOptions withBias(Tensor value) {
        return with(copy -> copy.bias = value);
    }

    public CombineOptions withSecondBias(Tensor value) {
        return with(copy -> copy.secondBias = value);
    }

    public CombineOptions withSumOrder(SumOrder value) {
        return with(copy -> copy.sumOrder = Objects.requireNonNull(value));
    }

    public CombineOptions withSummedWeightGradients(boolean value) {
        return with(copy -> copy.summedWeightGradients = value);
    }

    public CombineOptions withWeightGradients(Tensor value) {
        return with(copy -> copy.weightGradients = value);
    }

    public CombineOptions withRowWeightGradients(Tensor value) {
        return with(copy -> copy.rowWeightGradients = value);
    }

    public CombineOptions withSms(int value) {
        return with(copy -> copy.sms = value);
    }

    /**
     * Returns whether layouts {@code EXPERT} and {@code MASKED} multiply each row by its routing weight. Layout {@code
     * TOKEN} is always a plain sum. All ranks pass the same.
     */
    public boolean weighted() {
        return values.weighted;
    }

    /**
     * Returns the routing weights that replace those of the dispatch: {@code [tokens, topK]}, in FP32, BF16 or FP16.
     * They need layout {@code EXPERT} or {@code MASKED}, and either all ranks pass them or none does. The experts'
     * ranks do not know these weights, and so cannot sum a token's outputs first: every expert's row crosses its
     * island's link.
     */
    public @Nullable Tensor weights() {
        return values.weights;
    }

    /**
     * Returns the experts' outputs if they are not in {@link Dispatched#outputs()}, which costs one copy. The tensor
     * has the shape of {@code outputs()}, but in layouts {@code TOKEN} and {@code EXPERT} it may end after the last
     * row. A combine from a handle takes its outputs as an argument instead.
     */
    public @Nullable Tensor outputs() {
        return values.outputs;
    }

    /**
     * Returns a tensor that is added to each token's sum, such as a shared expert's output. It has the shape and type
     * of the result. In the default {@link #sumOrder()}, the bias is added last and may be the result itself.
     */
    public @Nullable Tensor bias() {
        return values.bias;
    }

    /** Returns a second tensor like {@link #bias()}, which is added just after the first. */
    public @Nullable Tensor secondBias() {
        return values.secondBias;
    }

    /** Returns the order in which a token's sum is added. All ranks pass the same. */
    public SumOrder sumOrder() {
        return values.sumOrder;
    }

    /**
     * Returns whether each of the {@link #weightGradients()} is the sum of that top-k position over all ranks that
     * received the token, and not only the value from the rank of that choice's expert. It needs layout {@code TOKEN}.
     * All ranks pass the same.
     */
    public boolean summedWeightGradients() {
        return values.summedWeightGradients;
    }

    /**
     * Returns the FP32 {@code [tokens, topK]} tensor that combine fills from the experts' ranks' {@link
     * Dispatched#weightGradients()} or {@link #rowWeightGradients()}. A skipped choice gets 0, and the repeats of an id
     * all get the same value. Either all ranks pass this tensor or none does.
     */
    public @Nullable Tensor weightGradients() {
        return values.weightGradients;
    }

    /**
     * Returns the gradients of the received rows' weights, which a combine from a handle needs in order to fill {@link
     * #weightGradients()}. The tensor is FP32, contiguous, and shaped like the batch's weights.
     */
    public @Nullable Tensor rowWeightGradients() {
        return values.rowWeightGradients;
    }

    /** Returns the most SMs that the combine may use, or 0 for the limit of its dispatch. */
    public int sms() {
        return values.sms;
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof CombineOptions that && values.byName().equals(that.values.byName());
    }

    @Override
    public int hashCode() {
        return values.byName().hashCode();
    }

    @Override
    public String toString() {
        return "CombineOptions" + values.byName().entrySet();
    }

    private CombineOptions with(Consumer<Values> change) {
        Values copy = values.copy();
        change.accept(copy);
        return new CombineOptions(copy);
    }

    private static final class Values extends OptionValues<Values> {
        boolean weighted = true;

        @Nullable
        Tensor weights;

        @Nullable
        Tensor outputs;

        @Nullable
        Tensor bias;

        @Nullable
        Tensor secondBias;

        SumOrder sumOrder = SumOrder.FIRST_CHOICE;

        boolean summedWeightGradients;

        @Nullable
        Tensor weightGradients;

        @Nullable
        Tensor rowWeightGradients;

        int sms;
    }
}
