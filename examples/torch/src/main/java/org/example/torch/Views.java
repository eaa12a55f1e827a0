package org.example.torch;

import io.ep4j.DataType;
import io.ep4j.DeviceId;
import java.util.Map;
import java.util.stream.IntStream;
import org.bytedeco.javacpp.Pointer;
import org.bytedeco.pytorch.Tensor;
import org.bytedeco.pytorch.TensorOptions;
import org.bytedeco.pytorch.global.torch;
import org.bytedeco.pytorch.global.torch.ScalarType;

/**
 * Wraps one library's host tensor as a tensor of the other library, without a copy. A view does not keep its source
 * alive.
 */
final class Views {
    private static final Map<DataType, ScalarType> TYPES = Map.of(
            DataType.BF16, ScalarType.BFloat16,
            DataType.FP16, ScalarType.Half,
            DataType.FP32, ScalarType.Float,
            DataType.INT32, ScalarType.Int,
            DataType.INT64, ScalarType.Long);

    private Views() {}

    static Tensor forTorch(io.ep4j.Tensor view) {
        long[] strides =
                IntStream.range(0, view.dimensions()).mapToLong(view::stride).toArray();
        Pointer start = new Pointer() {
            {
                address = view.address();
            }
        };
        return torch.from_blob(start, view.shape(), strides, new TensorOptions(TYPES.get(view.type())));
    }

    static io.ep4j.Tensor forEp4j(Tensor tensor) {
        ScalarType scalar = tensor.scalar_type().intern();
        DataType type = TYPES.keySet().stream()
                .filter(known -> TYPES.get(known) == scalar)
                .findFirst()
                .orElseThrow(() -> new IllegalArgumentException("ep4j has no type for " + scalar));
        long[] strides =
                IntStream.range(0, (int) tensor.dim()).mapToLong(tensor::stride).toArray();
        return io.ep4j.Tensor.ofAddress(tensor.data_ptr().address(), DeviceId.CPU, type, tensor.shape())
                .withStrides(strides);
    }
}
