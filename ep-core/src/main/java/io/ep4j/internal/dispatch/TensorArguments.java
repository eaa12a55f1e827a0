package io.ep4j.internal.dispatch;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.CallField;
import io.ep4j.internal.abi.Struct;
import org.jspecify.annotations.Nullable;

/**
 * Writes a call's tensors into its kernel arguments, which start as zeros. The tensors have passed {@link
 * ArgumentChecks}.
 */
final class TensorArguments {
    private TensorArguments() {}

    /** Writes a dispatch's tokens and routing. The routing is null if a handle supplies it. */
    static void dispatch(Struct<CallField> call, Tensor tokens, @Nullable Routing routing) {
        call.set(CallField.INPUT, tokens.address());
        call.set(CallField.INPUT_TYPE, tokens.type());
        call.set(CallField.INPUT_PITCH, pitch(tokens, 0));
        Tensor scales = tokens.scales();
        if (scales != null) {
            call.set(CallField.INPUT_SCALES, scales.address());
            call.set(CallField.INPUT_SCALES_PACKED, scales.type() == DataType.INT32);
            call.set(CallField.INPUT_SCALE_ROW_PITCH, pitch(scales, 0));
            call.set(CallField.INPUT_SCALE_WORD_PITCH, pitch(scales, 1));
        }
        call.set(CallField.REUSES_ROUTING, routing == null);
        if (routing != null) {
            call.set(CallField.IDS, routing.ids().address());
            call.set(CallField.IDS_ARE_INT64, routing.ids().type() == DataType.INT64);
            call.set(CallField.ID_ROW_STRIDE, routing.ids().stride(0));
            call.set(CallField.ID_STRIDE, routing.ids().stride(1));
            call.set(CallField.ROUTING_WEIGHTS, routing.weights().address());
            call.set(CallField.WEIGHT_ROW_STRIDE, routing.weights().stride(0));
            call.set(CallField.WEIGHT_STRIDE, routing.weights().stride(1));
        }
    }

    static void result(Struct<CallField> call, Tensor result, int tokens) {
        call.set(CallField.TOKENS, tokens);
        call.set(CallField.RESULT, result.address());
        call.set(CallField.RESULT_PITCH, pitch(result, 0));
    }

    /** Writes a combine's tensors other than its result. */
    static void combineInputs(Struct<CallField> call, Tensor outputs, CombineOptions options) {
        boolean masked = outputs.dimensions() == 3;
        call.set(CallField.INPUT, outputs.address());
        call.set(CallField.INPUT_PITCH, pitch(outputs, masked ? 1 : 0));
        call.set(CallField.INPUT_SLAB_PITCH, masked ? pitch(outputs, 0) : 0);
        call.set(CallField.INPUT_ROWS, masked ? Long.MAX_VALUE : outputs.size(0));
        Tensor bias = options.bias();
        if (bias != null) {
            call.set(CallField.BIAS, bias.address());
            call.set(CallField.BIAS_PITCH, pitch(bias, 0));
        }
        Tensor gradients = options.weightGradients();
        if (gradients != null) {
            call.set(CallField.CARRIES_GRADIENTS, true);
            call.set(CallField.RESULT_GRADIENTS, gradients.address());
            call.set(CallField.GRADIENT_ROW_STRIDE, gradients.stride(0));
            call.set(CallField.GRADIENT_STRIDE, gradients.stride(1));
        }
    }

    private static long pitch(Tensor tensor, int dimension) {
        return tensor.stride(dimension) * tensor.type().bytes();
    }
}
