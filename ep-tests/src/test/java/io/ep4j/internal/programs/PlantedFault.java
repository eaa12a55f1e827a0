package io.ep4j.internal.programs;

import io.ep4j.DataType;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.device.jni.HostNative;
import java.nio.ByteBuffer;

/**
 * Makes a CPU kernel perform one invalid memory access, by passing it a wrong address. {@code tools/sanitize} runs this
 * program and fails unless the sanitizers report the access.
 */
public final class PlantedFault {
    private static final int TOKENS = 4;
    private static final int HIDDEN = 4096;

    private PlantedFault() {}

    public static void main(String[] args) {
        GroupSpec spec = GroupSpec.builder()
                .experts(1)
                .topK(1)
                .hidden(HIDDEN)
                .maxTokens(TOKENS)
                .layouts(Layout.TOKEN)
                .build();
        try (ExpertGroup group = ExpertGroup.open(spec, GroupOptions.defaults().with("device", "cpu"))) {
            Tensor tokens = group.allocate(DataType.BF16, TOKENS, HIDDEN);
            Routing routing =
                    new Routing(group.allocate(DataType.INT32, TOKENS, 1), group.allocate(DataType.FP32, TOKENS, 1));
            Dispatched batch = group.dispatch(tokens, routing);
            switch (args[0]) {
                case "tensor" -> group.combine(batch, shifted(group.allocate(DataType.BF16, TOKENS, HIDDEN), 64));
                case "buffer" -> {
                    ByteBuffer buffer = ByteBuffer.allocateDirect(TOKENS * HIDDEN * 2);
                    group.combine(batch, shifted(Tensor.ofBuffer(buffer, DataType.BF16, TOKENS, HIDDEN), 2));
                    buffer.clear();
                }
                case "window" -> group.copy(tokens, shifted(batch.rows(), 64));
                case "misaligned" -> HostNative.runKernel(HostNative.findKernels("portable"), 0, tokens.address() + 1);
                default -> throw new IllegalArgumentException("there is no fault " + args[0]);
            }
        }
    }

    /**
     * Returns a view that is shifted by this many bytes, and so runs past the tensor's end. A shift of 64 keeps the
     * alignment that the kernels' streaming stores need.
     */
    private static Tensor shifted(Tensor tensor, int bytes) {
        return Tensor.ofAddress(tensor.address() + bytes, tensor.device(), tensor.type(), tensor.shape());
    }
}
