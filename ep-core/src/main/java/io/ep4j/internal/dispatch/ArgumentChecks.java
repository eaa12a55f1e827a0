package io.ep4j.internal.dispatch;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.ScaleFormat;
import io.ep4j.Tensor;
import io.ep4j.internal.layout.Capacity;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.OffsetAllocator;
import io.ep4j.internal.runtime.QueueContext;
import io.ep4j.internal.runtime.TensorChecks;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.Objects;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Validates the arguments of dispatch and combine. Each check returns an error text, with cause and fix, or null for a
 * valid argument. Only an error allocates.
 */
final class ArgumentChecks {
    private static final Set<DataType> TOKEN_TYPES = EnumSet.range(DataType.BF16, DataType.FP8_E4M3);
    private static final Set<DataType> ID_TYPES = EnumSet.of(DataType.INT32, DataType.INT64);
    private static final Set<DataType> WEIGHT_TYPES = EnumSet.of(DataType.FP32);
    private static final Set<DataType> SCALE_TYPES = EnumSet.of(DataType.FP32, DataType.INT32);
    /** Stands for a number of rows that is not checked. */
    private static final long ANY = -1;

    private final GroupLayout groupLayout;
    private final Capacity capacity;
    private final GroupSpec spec;
    private final DeviceId device;
    private final Set<DataType> outputTypes;
    private final long windowStart;
    private final long outputsStart;
    private final long windowEnd;

    ArgumentChecks(QueueContext queue) {
        groupLayout = queue.groupLayout();
        capacity = groupLayout.capacity;
        spec = capacity.spec();
        device = queue.device().id();
        outputTypes = EnumSet.of(spec.outputType());
        windowStart = queue.window();
        outputsStart = windowStart + groupLayout.window.outputsAt;
        windowEnd = windowStart + groupLayout.window.bytes;
    }

    static DataType rowType(Tensor tokens, DispatchOptions options) {
        return options.castToFp8() ? DataType.FP8_E4M3 : tokens.type();
    }

    /** Checks a dispatch. Either the routing or the handle may be null, but not both. */
    @Nullable
    String dispatch(
            Tensor tokens,
            @Nullable Routing routing,
            @Nullable RoutingHandle handle,
            DispatchOptions options,
            boolean lowLatency) {
        SavedRouting saved = SavedRouting.ofRank(handle, groupLayout);
        if (handle != null && saved == null) {
            return "dispatch got a handle of another rank or group; use one from this rank's newHandle()";
        }
        if (saved != null && saved.isClosed()) {
            return "dispatch got a closed handle; keep the handle open until its last use";
        }
        String error = tokens(tokens, options, lowLatency);
        if (error != null) {
            return error;
        }
        return routing != null
                ? routing(routing, tokens.size(0))
                : Objects.requireNonNull(saved).reuseError(tokens.size(0), options.layout(), lowLatency);
    }

    private @Nullable String tokens(Tensor tokens, DispatchOptions options, boolean lowLatency) {
        String error = options(options, lowLatency);
        error = error != null ? error : rows("dispatch", "tokens", tokens, TOKEN_TYPES, ANY);
        if (error != null) {
            return error;
        }
        long count = tokens.size(0);
        int limit = lowLatency ? capacity.decodeTokens() : spec.maxTokens();
        if (count > limit) {
            String limitName = limit < spec.maxTokens() ? "maxDecodeTokens" : "maxTokens";
            return "dispatch got " + count + " tokens but the group was opened for " + limit + "; raise " + limitName
                    + " or split the batch";
        }
        DataType rowType = rowType(tokens, options);
        if (!spec.rowTypes().contains(rowType)) {
            return "dispatch would deliver rows of type " + rowType + " but the group was opened for " + spec.rowTypes()
                    + "; convert the tokens, or add the type to the spec's rowTypes";
        }
        error = scales(tokens, options);
        return error != null ? error : outsideWindow("dispatch", "tokens", tokens, windowStart, outputsStart);
    }

    private @Nullable String routing(Routing routing, long tokens) {
        String error = matrix("dispatch", "ids", routing.ids(), ID_TYPES, tokens, spec.topK());
        return error != null
                ? error
                : matrix("dispatch", "weights", routing.weights(), WEIGHT_TYPES, tokens, spec.topK());
    }

    /** Checks a combine's tensors other than its result. */
    @Nullable
    String combineInputs(Tensor outputs, CombineOptions options, Batch batch) {
        Tensor bias = options.bias();
        Tensor gradients = options.weightGradients();
        int tokens = batch.tokens;
        String error = outputs(outputs, batch.tensors.outputs);
        error = error != null || bias == null ? error : rows("combine", "a bias", bias, outputTypes, tokens);
        if (error != null || gradients == null) {
            return error;
        }
        error = matrix("combine", "weight gradients", gradients, WEIGHT_TYPES, tokens, spec.topK());
        return error != null ? error : outsideWindow("combine", "weight gradients", gradients, windowStart, windowEnd);
    }

    @Nullable
    String result(Tensor result, int tokens) {
        String error = rows("combine", "a result", result, outputTypes, tokens);
        if (error == null && tokens > 1 && result.stride(0) < spec.hidden()) {
            return "combine got a result whose rows overlap, with a stride of " + result.stride(0) + "; give each row "
                    + spec.hidden() + " elements of its own";
        }
        return error != null ? error : outsideWindow("combine", "a result", result, windowStart, windowEnd);
    }

    /** Checks the caller's outputs against those in the window. Only the device knows whether they have enough rows. */
    private @Nullable String outputs(Tensor given, Tensor inWindow) {
        String error;
        if (inWindow.dimensions() == 2) {
            error = rows("combine", "outputs", given, outputTypes, ANY);
        } else if (given.dimensions() != 3
                || given.size(0) != inWindow.size(0)
                || given.size(1) != inWindow.size(1)
                || given.size(2) != inWindow.size(2)) {
            error = wrongShape("combine", "outputs", given, Arrays.toString(inWindow.shape()));
        } else {
            error = typeAndDevice("combine", "outputs", given, outputTypes);
            error = error != null ? error : contiguousRows("combine", "outputs", given);
        }
        return error != null || isSameMemory(given, inWindow)
                ? error
                : outsideWindow("combine", "outputs", given, outputsStart, windowEnd);
    }

    /** Returns whether valid outputs are those in the window, or their first rows, and so need no copy. */
    static boolean isSameMemory(Tensor given, Tensor inWindow) {
        return given.address() == inWindow.address()
                && given.stride(0) == inWindow.stride(0)
                && given.stride(1) == inWindow.stride(1);
    }

    private @Nullable String options(DispatchOptions options, boolean lowLatency) {
        if (!spec.layouts().contains(options.layout())) {
            return "dispatch asked for layout " + options.layout() + " but the group was opened for " + spec.layouts()
                    + "; add the layout to the spec's layouts";
        }
        if (options.protocol() == Protocol.LOW_LATENCY && !lowLatency) {
            return "dispatch asked for the low-latency protocol but the group was opened without that protocol; set the spec's"
                    + " maxDecodeTokens";
        }
        if (options.layout() == Layout.MASKED && !lowLatency) {
            return "dispatch asked for layout MASKED in the throughput protocol; use protocol LOW_LATENCY or AUTO";
        }
        if (options.layout() == Layout.EXPERT && options.expertAlignment() > spec.maxExpertAlignment()) {
            return "dispatch asked for an expert alignment of " + options.expertAlignment()
                    + " but the group was opened for " + spec.maxExpertAlignment()
                    + "; raise the spec's maxExpertAlignment";
        }
        return null;
    }

    private @Nullable String scales(Tensor tokens, DispatchOptions options) {
        Tensor scales = tokens.scales();
        if (tokens.type() != DataType.FP8_E4M3) {
            return scales == null
                    ? null
                    : "dispatch got scales with tokens of type " + tokens.type() + "; only FP8 tokens have scales";
        }
        if (scales == null) {
            return "dispatch got FP8 tokens without scales; attach them with Tensor.withScales";
        }
        boolean packed = scales.type() == DataType.INT32;
        if (scales.type() == DataType.FP32 && options.scaleFormat() == ScaleFormat.PACKED_UE8M0) {
            return "dispatch got FP32 scales, which PACKED_UE8M0 cannot hold; pass them packed, as INT32, or ask for FP32";
        }
        long words = OffsetAllocator.divideUp(capacity.scalesPerRow(DataType.FP8_E4M3), packed ? Integer.BYTES : 1);
        return matrix("dispatch", "scales", scales, SCALE_TYPES, tokens.size(0), words);
    }

    private @Nullable String rows(String call, String name, Tensor tensor, Set<DataType> types, long rows) {
        String error = matrix(call, name, tensor, types, rows, spec.hidden());
        return error != null ? error : contiguousRows(call, name, tensor);
    }

    private @Nullable String matrix(
            String call, String name, Tensor tensor, Set<DataType> types, long rows, long columns) {
        if (tensor.dimensions() != 2 || tensor.size(1) != columns || (rows != ANY && tensor.size(0) != rows)) {
            return wrongShape(call, name, tensor, "[" + (rows == ANY ? "rows" : rows) + ", " + columns + "]");
        }
        return typeAndDevice(call, name, tensor, types);
    }

    private static String wrongShape(String call, String name, Tensor tensor, String wanted) {
        return call + " got " + name + " of shape " + Arrays.toString(tensor.shape()) + "; pass a tensor of shape "
                + wanted;
    }

    private @Nullable String typeAndDevice(String call, String name, Tensor tensor, Set<DataType> types) {
        if (!types.contains(tensor.type())) {
            String wanted = types.size() == 1 ? types.iterator().next().toString() : "one of " + types;
            return call + " got " + name + " of type " + tensor.type() + "; pass " + wanted;
        }
        return TensorChecks.onDevice(call, name, tensor, device);
    }

    private static @Nullable String contiguousRows(String call, String name, Tensor tensor) {
        int last = tensor.dimensions() - 1;
        return tensor.stride(last) == 1 || tensor.size(last) == 1
                ? null
                : call + " got " + name + " with a stride of " + tensor.stride(last)
                        + " along a row; make each row contiguous";
    }

    private static @Nullable String outsideWindow(String call, String name, Tensor tensor, long start, long end) {
        return tensor.address() < start || tensor.address() >= end || tensor.elements() == 0
                ? null
                : call + " got " + name
                        + " inside the lane's window, which peers use during the call; pass memory of your own";
    }
}
