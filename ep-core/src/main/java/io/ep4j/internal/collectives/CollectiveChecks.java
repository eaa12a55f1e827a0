package io.ep4j.internal.collectives;

import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.RoundField;
import io.ep4j.internal.layout.Islands;
import io.ep4j.internal.runtime.TensorChecks;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Validates a collective's arguments. Each check returns an error text, with cause and fix, or null for a valid
 * argument. Only an error allocates.
 */
final class CollectiveChecks {
    private static final long MAX_ELEMENTS = 1L << 40;

    private final DeviceId device;
    private final int ranks;
    private final int operands;

    CollectiveChecks(Islands islands, DeviceId device) {
        this.device = device;
        ranks = islands.ranks();
        operands = Math.max(islands.count(), islands.maxIslandRanks());
    }

    /** Checks the input and the output, which must have these many elements. */
    @Nullable
    String tensors(String call, Tensor input, long inputElements, Tensor output, long outputElements) {
        String error = tensor(call, "an input", input, inputElements);
        error = error != null ? error : tensor(call, "an output", output, outputElements);
        if (error == null && input.type() != output.type()) {
            return call + " got an input of type " + input.type() + " and an output of type " + output.type()
                    + "; pass one type";
        }
        return error;
    }

    @Nullable
    String summable(String call, DataType type) {
        if (operands > RoundField.MAX_OPERANDS) {
            return call + " would sum " + operands + " islands, or ranks of one island, and the limit is "
                    + RoundField.MAX_OPERANDS + "; use smaller groups";
        }
        return type.isWideFloat() || type == DataType.INT32 || type == DataType.INT64
                ? null
                : call + " cannot sum type " + type + "; pass BF16, FP16, FP32, INT32 or INT64";
    }

    @Nullable
    String divisible(String call, Tensor input) {
        return input.elements() % ranks == 0
                ? null
                : call + " cannot split " + input.elements() + " elements into " + ranks
                        + " equal parts; pad the input, or pass counts";
    }

    @Nullable
    String counts(String call, long[] counts) {
        if (counts.length != ranks) {
            return call + " got " + counts.length + " counts for " + ranks + " ranks; pass one for each";
        }
        for (long count : counts) {
            if (count < 0 || count > MAX_ELEMENTS) {
                return call + " got a count of " + count + "; counts run from 0 to " + MAX_ELEMENTS;
            }
        }
        return null;
    }

    @Nullable
    String counts(String call, long[][] counts) {
        String error = counts.length == ranks
                ? null
                : call + " got " + counts.length + " rows of counts for " + ranks + " ranks; pass one for each";
        for (int i = 0; i < counts.length && error == null; i++) {
            error = counts(call, counts[i]);
        }
        return error;
    }

    static @Nullable String disjoint(String call, Tensor input, Tensor output) {
        boolean overlap = Math.max(input.address(), output.address())
                < Math.min(input.address() + bytes(input), output.address() + bytes(output));
        return overlap ? call + " got an input and an output that overlap; keep them apart" : null;
    }

    static long bytes(Tensor tensor) {
        return tensor.elements() * tensor.type().bytes();
    }

    private @Nullable String tensor(String call, String name, Tensor tensor, long elements) {
        if (tensor.elements() != elements) {
            return call + " got " + name + " of shape " + Arrays.toString(tensor.shape()) + "; pass one of " + elements
                    + " elements";
        }
        long stride = 1;
        for (int i = tensor.dimensions() - 1; i >= 0 && elements > 0; i--) {
            if (tensor.size(i) > 1 && tensor.stride(i) != stride) {
                return call + " got " + name + " with a stride of " + tensor.stride(i) + " in dimension " + i
                        + "; make it contiguous";
            }
            stride *= tensor.size(i);
        }
        return TensorChecks.onDevice(call, name, tensor, device);
    }
}
