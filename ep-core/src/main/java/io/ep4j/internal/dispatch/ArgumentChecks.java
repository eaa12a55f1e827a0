package io.ep4j.internal.dispatch;

import io.ep4j.CombineOptions;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.Routing;
import io.ep4j.ScaleFormat;
import io.ep4j.Tensor;
import io.ep4j.internal.layout.Capacity;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.OffsetAllocator;
import io.ep4j.internal.lifetime.TrackedLifetime;
import io.ep4j.internal.runtime.QueueMemory;
import java.util.Arrays;
import java.util.EnumSet;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Judges a call's arguments. Each rule returns a complaint, with cause and fix, or null; only a complaint allocates. */
public final class ArgumentChecks {
    private static final Set<DataType> TOKEN_TYPES = EnumSet.range(DataType.BF16, DataType.FP8_E4M3);
    private static final Set<DataType> ID_TYPES = EnumSet.of(DataType.INT32, DataType.INT64);
    private static final Set<DataType> WEIGHT_TYPES = EnumSet.of(DataType.FP32);
    private static final Set<DataType> SCALE_TYPES = EnumSet.of(DataType.FP32, DataType.INT32);
    private static final long ANY = -1;

    private final Capacity capacity;
    private final GroupSpec spec;
    private final DeviceId device;
    private final Set<DataType> outputTypes;
    private final long windowStart;
    private final long outputsStart;
    private final long windowEnd;

    ArgumentChecks(GroupLayout groupLayout, QueueMemory memory) {
        capacity = groupLayout.capacity;
        spec = capacity.spec();
        device = memory.device().id();
        outputTypes = EnumSet.of(spec.outputType());
        windowStart = memory.window();
        outputsStart = windowStart + groupLayout.window.outputsAt;
        windowEnd = windowStart + groupLayout.window.bytes;
    }

    static DataType rowType(Tensor tokens, DispatchOptions options) {
        return options.castToFp8() ? DataType.FP8_E4M3 : tokens.type();
    }

    @Nullable
    String tokens(Tensor tokens, DispatchOptions options, boolean lowLatency) {
        String complaint = options(options, lowLatency);
        complaint = complaint != null ? complaint : rows("dispatch", "tokens", tokens, TOKEN_TYPES, ANY);
        if (complaint != null) {
            return complaint;
        }
        long count = tokens.size(0);
        int most = lowLatency ? capacity.decodeTokens() : spec.maxTokens();
        if (count > most) {
            String limit = most < spec.maxTokens() ? "maxDecodeTokens" : "maxTokens";
            return "dispatch got " + count + " tokens but the group was opened for " + most + "; raise " + limit
                    + " or split the batch";
        }
        DataType rowType = rowType(tokens, options);
        if (!spec.rowTypes().contains(rowType)) {
            return "dispatch would deliver rows of type " + rowType + " but the group was opened for " + spec.rowTypes()
                    + "; convert the tokens, or add the type to the spec's rowTypes";
        }
        complaint = scales(tokens, options);
        return complaint != null ? complaint : apart("dispatch", "tokens", tokens, windowStart, outputsStart);
    }

    @Nullable
    String routing(Routing routing, long tokens) {
        String complaint = matrix("dispatch", "ids", routing.ids(), ID_TYPES, tokens, spec.topK());
        return complaint != null
                ? complaint
                : matrix("dispatch", "weights", routing.weights(), WEIGHT_TYPES, tokens, spec.topK());
    }

    @Nullable
    String extras(CombineOptions options, int tokens) {
        Tensor bias = options.bias();
        Tensor gradients = options.weightGradients();
        String complaint = bias == null ? null : rows("combine", "a bias", bias, outputTypes, tokens);
        if (complaint != null || gradients == null) {
            return complaint;
        }
        complaint = matrix("combine", "weight gradients", gradients, WEIGHT_TYPES, tokens, spec.topK());
        return complaint != null ? complaint : apart("combine", "weight gradients", gradients, windowStart, windowEnd);
    }

    @Nullable
    String result(Tensor result, int tokens) {
        String complaint = rows("combine", "a result", result, outputTypes, tokens);
        if (complaint == null && tokens > 1 && result.stride(0) < spec.hidden()) {
            return "combine got a result whose rows overlap, with a stride of " + result.stride(0) + "; give each row "
                    + spec.hidden() + " elements of its own";
        }
        return complaint != null ? complaint : apart("combine", "a result", result, windowStart, windowEnd);
    }

    /** Judges the caller's own outputs, against the batch's. Whether they have enough rows only the device knows. */
    @Nullable
    String outputs(Tensor given, Tensor own) {
        String complaint;
        if (own.dimensions() == 2) {
            complaint = rows("combine", "outputs", given, outputTypes, ANY);
        } else if (given.dimensions() != 3
                || given.size(0) != own.size(0)
                || given.size(1) != own.size(1)
                || given.size(2) != own.size(2)) {
            complaint = wrongShape("combine", "outputs", given, Arrays.toString(own.shape()));
        } else {
            complaint = typeAndDevice("combine", "outputs", given, outputTypes);
            complaint = complaint != null ? complaint : contiguousRows("combine", "outputs", given);
        }
        return complaint != null || isSameMemory(given, own)
                ? complaint
                : apart("combine", "outputs", given, outputsStart, windowEnd);
    }

    /** Returns whether sound outputs are the batch's own, or their first rows. */
    static boolean isSameMemory(Tensor given, Tensor own) {
        return given.address() == own.address() && given.stride(0) == own.stride(0) && given.stride(1) == own.stride(1);
    }

    private @Nullable String options(DispatchOptions options, boolean lowLatency) {
        if (!spec.layouts().contains(options.layout())) {
            return "dispatch asked for layout " + options.layout() + " but the group was opened for " + spec.layouts()
                    + "; add it to the spec's layouts";
        }
        if (options.protocol() == Protocol.LOW_LATENCY && !lowLatency) {
            return "dispatch asked for the low-latency protocol but the group was opened without it; set the spec's"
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
                    : "dispatch got scales with tokens of type " + tokens.type() + "; only FP8 tokens bring their own";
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
        String complaint = matrix(call, name, tensor, types, rows, spec.hidden());
        return complaint != null ? complaint : contiguousRows(call, name, tensor);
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
        return onDevice(call, name, tensor, device);
    }

    public static @Nullable String onDevice(String call, String name, Tensor tensor, DeviceId device) {
        if (TrackedLifetime.isEnding(tensor)) {
            return call + " got " + name + " whose group is closed; keep that group open, or pass other memory";
        }
        if (!tensor.device().equals(device)) {
            return call + " got " + name + " on device " + tensor.device() + " but the rank runs on " + device
                    + "; move the tensor there";
        }
        return null;
    }

    private static @Nullable String contiguousRows(String call, String name, Tensor tensor) {
        int last = tensor.dimensions() - 1;
        return tensor.stride(last) == 1 || tensor.size(last) == 1
                ? null
                : call + " got " + name + " with a stride of " + tensor.stride(last)
                        + " along a row; make each row contiguous";
    }

    private static @Nullable String apart(String call, String name, Tensor tensor, long start, long end) {
        return tensor.address() < start || tensor.address() >= end || tensor.elements() == 0
                ? null
                : call + " got " + name
                        + " inside the lane's window, which peers use during the call; pass memory of your own";
    }
}
