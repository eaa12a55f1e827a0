package io.ep4j.internal.dispatch;

import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.BatchField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.Capacity;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.OffsetAllocator;
import io.ep4j.internal.layout.ScratchLayout;
import io.ep4j.internal.layout.WindowLayout;
import io.ep4j.internal.lifetime.TrackedLifetime;
import io.ep4j.internal.runtime.QueueContext;
import io.ep4j.internal.runtime.RowFormat;
import io.ep4j.internal.runtime.Signatures;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Where a batch of one {@link RowFormat} lies in a lane's memory: as tensors for the caller, and as arguments for the
 * kernels. Every batch of that format on the lane shares these tensors.
 */
final class BatchTensors {
    final int signature;
    final RowFormat format;
    final Tensor rows;
    final @Nullable Tensor scales;
    final Tensor outputs;
    final Tensor sourceRanks;
    final Tensor sourceTokens;
    final @Nullable Tensor expertIds;
    final Tensor weights;
    final Tensor weightGradients;
    final Tensor expertCounts;
    final @Nullable Tensor expertEnds;
    final Tensor rowCount;

    private final Capacity capacity;
    private final DeviceId device;
    private final TrackedLifetime lifetime;
    private final boolean masked;
    private final int experts;
    private final long maxRows;
    private final long paddedRows;
    private final long slabRows;
    private final int scaleWords;
    private final long scaleRowStride;
    private final long scaleWordStride;
    private final long scaleSlabStride;

    BatchTensors(int signature, QueueContext queue, TrackedLifetime lifetime) {
        this.lifetime = lifetime;
        this.signature = signature;
        format = Signatures.rowFormat(signature);
        GroupLayout groupLayout = queue.groupLayout();
        capacity = groupLayout.capacity;
        device = queue.device().id();
        Layout layout = format.layout();
        masked = layout == Layout.MASKED;
        experts = capacity.localExperts(queue.rank());
        maxRows = capacity.rows(layout);
        paddedRows = capacity.paddedRows(layout, format.alignment());
        slabRows = masked ? capacity.maskedSlabRows() : paddedRows;

        boolean packed = format.scaleFormat() == ScaleFormat.PACKED_UE8M0;
        scaleWords = (int) OffsetAllocator.divideUp(capacity.scalesPerRow(format.type()), packed ? Integer.BYTES : 1);
        scaleRowStride = format.columnMajor() ? 1 : scaleWords;
        scaleWordStride =
                format.columnMajor() ? OffsetAllocator.roundUp(slabRows, WindowLayout.SCALE_COLUMN_ALIGNMENT) : 1;
        scaleSlabStride = scaleWords * (format.columnMajor() ? scaleWordStride : slabRows);

        WindowLayout window = groupLayout.window;
        long base = queue.window();
        int topK = capacity.spec().topK();
        rows = rowTensor(base + window.rowsAt, format.type());
        outputs = rowTensor(base + window.outputsAt, capacity.spec().outputType());
        scales = scaleWords == 0
                ? null
                : strided(
                        base + window.scalesAt,
                        packed ? DataType.INT32 : DataType.FP32,
                        scaleWords,
                        scaleSlabStride,
                        scaleRowStride,
                        scaleWordStride);
        sourceRanks = perRow(base + window.sourceRanksAt, DataType.INT32);
        sourceTokens = perRow(base + window.sourceTokensAt, DataType.INT32);
        expertIds = switch (layout) {
            case TOKEN -> perRow(base + window.tokenIdsAt, DataType.INT32, topK);
            case EXPERT -> perRow(base + window.rowExpertsAt, DataType.INT32);
            case MASKED -> null;
        };
        long[] choices = layout == Layout.TOKEN ? new long[] {topK} : new long[0];
        weights = perRow(base + window.weightsAt, DataType.FP32, choices);
        weightGradients = perRow(base + window.gradientsAt, DataType.FP32, choices);

        ScratchLayout scratch = groupLayout.scratch;
        expertCounts = tensorAt(queue.scratch() + scratch.expertCountsAt, DataType.INT32, experts);
        expertEnds = layout == Layout.EXPERT
                ? tensorAt(queue.scratch() + scratch.expertEndsAt, DataType.INT32, experts)
                : null;
        rowCount = tensorAt(queue.scratch() + scratch.rowCountAt, DataType.INT32, 1);
    }

    void writeTo(Struct<BatchField> args) {
        DataType type = format.type();
        args.set(BatchField.LAYOUT, format.layout());
        args.set(BatchField.ALIGNMENT, format.alignment());
        args.set(BatchField.CAPACITY, maxRows);
        args.set(BatchField.PADDED_CAPACITY, paddedRows);
        args.set(BatchField.ROW_TYPE, type);
        args.set(BatchField.ROW_BYTES, (long) capacity.spec().hidden() * type.bytes());
        args.set(BatchField.ROW_PITCH, capacity.pitch(type));
        args.set(BatchField.SCALE_WORDS, scaleWords);
        args.set(BatchField.SCALE_FORMAT, format.scaleFormat());
        args.set(BatchField.SLAB_ROWS, slabRows);
        args.set(BatchField.SCALE_SLAB_PITCH, scaleSlabStride * Float.BYTES);
        args.set(BatchField.SCALE_ROW_PITCH, scaleRowStride * Float.BYTES);
        args.set(BatchField.SCALE_WORD_PITCH, scaleWordStride * Float.BYTES);
        args.set(BatchField.RECORD_ROW_AT, capacity.recordRowAt(type));
        args.set(BatchField.RECORD_BYTES, capacity.recordBytes(type));
    }

    private Tensor rowTensor(long address, DataType type) {
        long rowStride = capacity.pitch(type) / type.bytes();
        return strided(address, type, capacity.spec().hidden(), slabRows * rowStride, rowStride, 1);
    }

    private Tensor strided(long address, DataType type, long width, long slabStride, long rowStride, long stride) {
        Tensor tensor = perRow(address, type, width);
        return masked ? tensor.withStrides(slabStride, rowStride, stride) : tensor.withStrides(rowStride, stride);
    }

    private Tensor perRow(long address, DataType type, long... inner) {
        long[] outer = masked ? new long[] {experts, slabRows} : new long[] {slabRows};
        long[] shape = Arrays.copyOf(outer, outer.length + inner.length);
        System.arraycopy(inner, 0, shape, outer.length, inner.length);
        return tensorAt(address, type, shape);
    }

    private Tensor tensorAt(long address, DataType type, long... shape) {
        return Tensor.ofAddress(address, device, type, shape).withLifetime(lifetime);
    }
}
