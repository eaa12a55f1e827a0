package io.ep4j.internal.dispatch;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.CallField;
import io.ep4j.internal.abi.Struct;
import org.jspecify.annotations.Nullable;

/**
 * Writes a call's valid tensors into its kernel arguments, which start as zeros. A launch sees only the tokens from
 * {@code first} on, which is the first token of its round.
 */
final class TensorArguments {
    private TensorArguments() {}

    /** Writes a dispatch's tokens, and what is done to them. */
    static void tokens(Struct<CallField> call, Tensor tokens, DispatchOptions options, long first) {
        call.set(CallField.INPUT, row(tokens, first));
        call.set(CallField.INPUT_TYPE, tokens.type());
        call.set(CallField.INPUT_PITCH, pitch(tokens, 0));
        call.set(CallField.CAST, BatchFormats.cast(tokens, options));
        call.set(CallField.GLOBAL_SCALE, address(options.globalScale()));
        Tensor scales = tokens.scales();
        if (scales != null) {
            call.set(CallField.INPUT_SCALES, row(scales, first));
            call.set(CallField.INPUT_SCALES_PACKED, scales.type() == DataType.INT32);
            call.set(CallField.INPUT_SCALE_ROW_PITCH, pitch(scales, 0));
            call.set(CallField.INPUT_SCALE_WORD_PITCH, pitch(scales, 1));
        }
    }

    /** Writes a dispatch's routing, which is null if a handle supplies it. */
    static void routing(Struct<CallField> call, @Nullable Routing routing, long first) {
        call.set(CallField.FIRST_TOKEN, first);
        call.set(CallField.REUSES_ROUTING, routing == null);
        if (routing != null) {
            call.set(CallField.IDS, row(routing.ids(), first));
            call.set(CallField.IDS_ARE_INT64, routing.ids().type() == DataType.INT64);
            call.set(CallField.ID_ROW_STRIDE, routing.ids().stride(0));
            call.set(CallField.ID_STRIDE, routing.ids().stride(1));
            if (routing.hasWeights()) {
                weights(call, routing.weights(), first);
            }
        }
    }

    /** Writes a combine's result, for at most {@code maxTokens} tokens. */
    static void result(Struct<CallField> call, Tensor result, long first, int maxTokens) {
        call.set(CallField.TOKENS, tokensFrom(result, first, maxTokens));
        call.set(CallField.HIDDEN, result.size(1));
        call.set(CallField.RESULT, row(result, first));
        call.set(CallField.RESULT_PITCH, pitch(result, 0));
    }

    /** Writes a combine's tensors other than its result. */
    static void combineInputs(
            Struct<CallField> call, Tensor outputs, CombineOptions options, BatchTensors format, long first) {
        boolean masked = outputs.dimensions() == 3;
        call.set(CallField.WEIGHTED, isWeighted(format, options));
        call.set(CallField.PARTIAL_SUM_BYTES, format.layer.shape.partialSumBytes(options.weightGradients() != null));
        call.set(CallField.INPUT, outputs.address());
        call.set(CallField.INPUT_PITCH, pitch(outputs, masked ? 1 : 0));
        call.set(CallField.INPUT_SLAB_PITCH, masked ? pitch(outputs, 0) : 0);
        call.set(CallField.INPUT_ROWS, masked ? Long.MAX_VALUE : outputs.size(0));
        Tensor weights = options.weights();
        if (weights != null) {
            weights(call, weights, first);
        }
        Tensor bias = options.bias();
        if (bias != null) {
            call.set(CallField.BIAS, row(bias, first));
            call.set(CallField.BIAS_PITCH, pitch(bias, 0));
        }
        Tensor secondBias = options.secondBias();
        if (secondBias != null) {
            call.set(CallField.SECOND_BIAS, row(secondBias, first));
            call.set(CallField.SECOND_BIAS_PITCH, pitch(secondBias, 0));
        }
        call.set(CallField.BIASES_UNALIGNED, isUnaligned(bias) || isUnaligned(secondBias));
        call.set(CallField.SUM_ORDER, options.sumOrder());
        Tensor gradients = options.weightGradients();
        if (gradients != null) {
            call.set(CallField.CARRIES_GRADIENTS, true);
            call.set(CallField.SUMS_GRADIENTS, options.summedWeightGradients());
            call.set(CallField.RESULT_GRADIENTS, row(gradients, first));
            call.set(CallField.GRADIENT_ROW_STRIDE, gradients.stride(0));
            call.set(CallField.GRADIENT_STRIDE, gradients.stride(1));
        }
    }

    /** Returns whether a combine applies weights. In layout token, the caller has applied them. */
    static boolean isWeighted(BatchTensors format, CombineOptions options) {
        return format.format.layout() != Layout.TOKEN && options.weighted();
    }

    /** Returns how many of a tensor's rows, from {@code first} on, fall into a round of at most {@code maxTokens}. */
    static long tokensFrom(Tensor tensor, long first, int maxTokens) {
        return Math.max(0, Math.min(tensor.size(0) - first, maxTokens));
    }

    static long pitch(Tensor tensor, int dimension) {
        return tensor.stride(dimension) * tensor.type().bytes();
    }

    static long address(@Nullable Tensor tensor) {
        return tensor == null ? 0 : tensor.address();
    }

    private static boolean isUnaligned(@Nullable Tensor matrix) {
        return matrix != null && !BufferArguments.isAligned(matrix);
    }

    private static void weights(Struct<CallField> call, Tensor weights, long first) {
        call.set(CallField.ROUTING_WEIGHTS, row(weights, first));
        call.set(CallField.WEIGHT_TYPE, weights.type());
        call.set(CallField.WEIGHT_ROW_PITCH, pitch(weights, 0));
        call.set(CallField.WEIGHT_PITCH, pitch(weights, 1));
    }

    private static long row(Tensor tensor, long index) {
        return tensor.address() + index * pitch(tensor, 0);
    }
}
