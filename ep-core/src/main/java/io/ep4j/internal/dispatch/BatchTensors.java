package io.ep4j.internal.dispatch;

import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.Capacity;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.OffsetAllocator;
import io.ep4j.internal.layout.ScratchLayout;
import io.ep4j.internal.layout.WindowLayout;
import io.ep4j.internal.lifetime.TrackedLifetime;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.internal.runtime.RowFormat;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** Where a batch of one format lies in a lane's memory: as tensors for the caller, and as fields for the kernels. */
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
    private final long mostRows;
    private final long paddedRows;
    private final long slabRows;
    private final int scaleWords;
    private final long scaleRowStride;
    private final long scaleWordStride;
    private final long scaleSlabStride;

    BatchTensors(int signature, GroupLayout groupLayout, QueueMemory memory, TrackedLifetime lifetime) {
        this.lifetime = lifetime;
        this.signature = signature;
        format = RowFormat.of(signature);
        capacity = groupLayout.capacity;
        device = memory.device().id();
        Layout layout = format.layout();
        masked = layout == Layout.MASKED;
        experts = capacity.localExperts(memory.rank());
        mostRows = capacity.rows(layout);
        paddedRows = capacity.paddedRows(layout, format.alignment());
        slabRows = masked ? capacity.maskedSlabRows() : paddedRows;

        boolean packed = format.scaleFormat() == ScaleFormat.PACKED_UE8M0;
        scaleWords = (int) OffsetAllocator.divideUp(capacity.scalesPerRow(format.type()), packed ? Integer.BYTES : 1);
        scaleRowStride = format.columnMajor() ? 1 : scaleWords;
        scaleWordStride = format.columnMajor() ? OffsetAllocator.roundUp(slabRows, 4) : 1;
        scaleSlabStride = scaleWords * (format.columnMajor() ? scaleWordStride : slabRows);

        WindowLayout window = groupLayout.window;
        long base = memory.window();
        int topK = capacity.spec().topK();
        rows = wide(base + window.rowsAt, format.type());
        outputs = wide(base + window.outputsAt, capacity.spec().outputType());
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
        long[] slots = layout == Layout.TOKEN ? new long[] {topK} : new long[0];
        weights = perRow(base + window.weightsAt, DataType.FP32, slots);
        weightGradients = perRow(base + window.gradientsAt, DataType.FP32, slots);

        ScratchLayout scratch = groupLayout.scratch;
        expertCounts = lend(memory.scratch() + scratch.expertCountsAt, DataType.INT32, experts);
        expertEnds =
                layout == Layout.EXPERT ? lend(memory.scratch() + scratch.expertEndsAt, DataType.INT32, experts) : null;
        rowCount = lend(memory.scratch() + scratch.rowCountAt, DataType.INT32, 1);
    }

    void writeTo(Struct<StepField> step) {
        DataType type = format.type();
        step.set(StepField.LAYOUT, format.layout());
        step.set(StepField.ALIGNMENT, format.alignment());
        step.set(StepField.CAPACITY, mostRows);
        step.set(StepField.PADDED_CAPACITY, paddedRows);
        step.set(StepField.ROW_TYPE, type);
        step.set(StepField.ROW_BYTES, (long) capacity.spec().hidden() * type.bytes());
        step.set(StepField.ROW_PITCH, capacity.pitch(type));
        step.set(StepField.SCALE_WORDS, scaleWords);
        step.set(StepField.SCALE_FORMAT, format.scaleFormat());
        step.set(StepField.SLAB_ROWS, slabRows);
        step.set(StepField.SCALE_SLAB_PITCH, scaleSlabStride * Float.BYTES);
        step.set(StepField.SCALE_ROW_PITCH, scaleRowStride * Float.BYTES);
        step.set(StepField.SCALE_WORD_PITCH, scaleWordStride * Float.BYTES);
        step.set(StepField.RECORD_ROW_AT, capacity.recordRowAt(type));
        step.set(StepField.RECORD_BYTES, capacity.recordBytes(type));
    }

    private Tensor wide(long address, DataType type) {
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
        return lend(address, type, shape);
    }

    private Tensor lend(long address, DataType type, long... shape) {
        return Tensor.ofAddress(address, device, type, shape).withLifetime(lifetime);
    }
}
