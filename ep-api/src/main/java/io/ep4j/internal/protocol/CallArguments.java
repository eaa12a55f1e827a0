package io.ep4j.internal.protocol;

import io.ep4j.DataType;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;

/** Writes a call's tensors, which have passed {@link ArgumentRules}, into an argument block. */
final class CallArguments {
    private CallArguments() {}

    static void tokens(Struct<StepField> step, Tensor tokens, Routing routing) {
        step.set(StepField.INPUT, tokens.address());
        step.set(StepField.INPUT_TYPE, tokens.type());
        step.set(StepField.INPUT_PITCH, pitch(tokens, 0));
        Tensor scales = tokens.scales();
        step.set(StepField.INPUT_SCALES, scales == null ? 0 : scales.address());
        step.set(StepField.INPUT_SCALES_PACKED, scales != null && scales.type() == DataType.INT32);
        step.set(StepField.INPUT_SCALE_ROW_PITCH, scales == null ? 0 : pitch(scales, 0));
        step.set(StepField.INPUT_SCALE_WORD_PITCH, scales == null ? 0 : pitch(scales, 1));
        step.set(StepField.IDS, routing.ids().address());
        step.set(StepField.IDS_WIDE, routing.ids().type() == DataType.INT64);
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

    private static long pitch(Tensor tensor, int dimension) {
        return tensor.stride(dimension) * tensor.type().bytes();
    }
}
