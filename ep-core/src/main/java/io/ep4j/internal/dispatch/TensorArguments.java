package io.ep4j.internal.dispatch;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;

/** Writes a call's tensors, which have passed {@link ArgumentChecks}, into an argument block. */
public final class TensorArguments {
    /** The bits of a combine's signature. */
    public static final int WEIGHTED = 1;

    public static final int GRADIENTS = 2;

    private TensorArguments() {}

    static void tokens(Struct<StepField> step, Tensor tokens) {
        step.set(StepField.INPUT, tokens.address());
        step.set(StepField.INPUT_TYPE, tokens.type());
        step.set(StepField.INPUT_PITCH, pitch(tokens, 0));
        Tensor scales = tokens.scales();
        step.set(StepField.INPUT_SCALES, scales == null ? 0 : scales.address());
        step.set(StepField.INPUT_SCALES_PACKED, scales != null && scales.type() == DataType.INT32);
        step.set(StepField.INPUT_SCALE_ROW_PITCH, scales == null ? 0 : pitch(scales, 0));
        step.set(StepField.INPUT_SCALE_WORD_PITCH, scales == null ? 0 : pitch(scales, 1));
    }

    static void routing(Struct<StepField> step, Routing routing) {
        step.set(StepField.IDS, routing.ids().address());
        step.set(StepField.IDS_ARE_INT64, routing.ids().type() == DataType.INT64);
        step.set(StepField.ID_ROW_STRIDE, routing.ids().stride(0));
        step.set(StepField.ID_STRIDE, routing.ids().stride(1));
        step.set(StepField.ROUTING_WEIGHTS, routing.weights().address());
        step.set(StepField.WEIGHT_ROW_STRIDE, routing.weights().stride(0));
        step.set(StepField.WEIGHT_STRIDE, routing.weights().stride(1));
    }

    static void outputs(Struct<StepField> step, Tensor outputs) {
        boolean masked = outputs.dimensions() == 3;
        step.set(StepField.INPUT, outputs.address());
        step.set(StepField.INPUT_PITCH, pitch(outputs, masked ? 1 : 0));
        step.set(StepField.INPUT_SLAB_PITCH, masked ? pitch(outputs, 0) : 0);
        step.set(StepField.INPUT_ROWS, masked ? Long.MAX_VALUE : outputs.size(0));
    }

    static void result(Struct<StepField> step, Tensor result) {
        step.set(StepField.RESULT, result.address());
        step.set(StepField.RESULT_PITCH, pitch(result, 0));
    }

    static void extras(Struct<StepField> step, CombineOptions options) {
        Tensor bias = options.bias();
        step.set(StepField.BIAS, bias == null ? 0 : bias.address());
        step.set(StepField.BIAS_PITCH, bias == null ? 0 : pitch(bias, 0));
        Tensor gradients = options.weightGradients();
        step.set(StepField.CARRIES_GRADIENTS, gradients != null);
        if (gradients != null) {
            step.set(StepField.RESULT_GRADIENTS, gradients.address());
            step.set(StepField.GRADIENT_ROW_STRIDE, gradients.stride(0));
            step.set(StepField.GRADIENT_STRIDE, gradients.stride(1));
        }
    }

    private static long pitch(Tensor tensor, int dimension) {
        return tensor.stride(dimension) * tensor.type().bytes();
    }
}
