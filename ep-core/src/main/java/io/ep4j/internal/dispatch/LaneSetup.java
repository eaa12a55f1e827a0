package io.ep4j.internal.dispatch;

import io.ep4j.DataType;
import io.ep4j.GroupSpec;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.Chunking;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.OffsetAllocator;
import io.ep4j.internal.layout.ScratchLayout;
import io.ep4j.internal.layout.WindowLayout;
import io.ep4j.internal.runtime.KernelArgs;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.internal.runtime.TensorCopy;
import io.ep4j.spi.Device;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;

/** Fills in what never changes on a lane: its tables on the device, and the fixed fields of its argument blocks. */
public final class LaneSetup {
    private final GroupLayout groupLayout;
    private final QueueMemory memory;
    private final ByteBuffer tables;

    LaneSetup(GroupLayout groupLayout, QueueMemory memory) {
        this.groupLayout = groupLayout;
        this.memory = memory;
        tables = image(groupLayout.scratch.replicaTableAt);
        int offset = (int) groupLayout.scratch.rankOrderAt;
        for (boolean inside : new boolean[] {true, false}) {
            for (int peer : LinkTable.ranksAfter(groupLayout.islands, memory.rank(), inside)) {
                tables.putInt(offset, peer);
                offset += Integer.BYTES;
            }
        }
    }

    KernelArgs throughput() {
        KernelArgs block = block(0, groupLayout.throughput);
        LinkTable.throughput(groupLayout, memory.rank())
                .writeTo(tables, (int) groupLayout.scratch.throughputTablesAt, memory, block.fields);
        return block;
    }

    KernelArgs lowLatency() {
        KernelArgs block = block(1, groupLayout.lowLatency);
        LinkTable.lowLatency(groupLayout, memory.rank())
                .writeTo(tables, (int) groupLayout.scratch.lowLatencyTablesAt, memory, block.fields);
        block.fields.set(StepField.LOW_LATENCY, true);
        block.fields.set(StepField.WINDOW_INBOX_STRIDE, groupLayout.window.inboxStride);
        block.fields.set(StepField.STAGING_INBOX_STRIDE, groupLayout.staging.inboxStride);
        return block;
    }

    /** Sets every id in the window to -1 and uploads the tables. Call it after the blocks are made. */
    void finish(long stream, Duration timeout) {
        WindowLayout window = groupLayout.window;
        memory.device()
                .fill(memory.window() + window.tokenIdsAt, (byte) -1, window.weightsAt - window.tokenIdsAt, stream);
        upload(tables, memory, 0, stream, timeout);
    }

    /** Returns a zeroed image of a part of a scratch memory. */
    public static ByteBuffer image(long bytes) {
        return ByteBuffer.allocateDirect(Math.toIntExact(bytes)).order(ByteOrder.LITTLE_ENDIAN);
    }

    /** Copies an image to this offset of a scratch memory. */
    public static void upload(ByteBuffer image, QueueMemory memory, long offset, long stream, Duration timeout) {
        Device device = memory.device();
        int bytes = image.capacity();
        Tensor target = Tensor.ofAddress(memory.scratch() + offset, device.id(), DataType.UINT8, bytes);
        new TensorCopy(Tensor.ofBuffer(image, DataType.UINT8, bytes), target, memory.rank(), device)
                .run(stream, timeout);
    }

    private KernelArgs block(int slot, Chunking chunking) {
        KernelArgs block = new KernelArgs(slot, groupLayout, memory);
        Struct<StepField> step = block.fields;
        GroupSpec spec = groupLayout.capacity.spec();
        int ranks = groupLayout.islands.ranks();
        int slots = groupLayout.capacity.expertSlots().total();
        step.set(StepField.EXPERT_SLOTS, slots);
        step.set(StepField.MODEL_EXPERTS, spec.experts());
        step.set(StepField.WAIT_NANOS, memory.scratch() + groupLayout.scratch.countersAt + (long) slots * Long.BYTES);
        step.set(StepField.TOP_K, spec.topK());
        step.set(StepField.HIDDEN, spec.hidden());
        step.set(StepField.SLOTS_PER_RANK, slots / ranks);
        step.set(StepField.RANKS_WITH_EXTRA_SLOT, slots % ranks);
        step.set(
                StepField.ISLAND_RANKS,
                groupLayout.islands.islandMembers(memory.rank()).size());
        step.set(StepField.TOP_K_RECIPROCAL, reciprocal(spec.topK()));
        step.set(StepField.SLOTS_RECIPROCAL, reciprocal(slots / ranks));
        step.set(StepField.SLOTS_PLUS_ONE_RECIPROCAL, reciprocal(slots / ranks + 1));
        step.set(StepField.MAX_ROW_LISTS, groupLayout.capacity.maxRowLists());
        step.set(StepField.OUTPUT_TYPE, spec.outputType());
        step.set(StepField.OUTPUT_PITCH, groupLayout.capacity.outputPitch());
        step.set(StepField.MAX_TOKENS, chunking.maxTokens());
        step.set(StepField.TILE_SHIFT, Integer.numberOfTrailingZeros(chunking.tileTokens()));
        step.set(StepField.CHUNK_TOKENS, chunking.chunkTokens());
        step.set(StepField.CHUNK_BYTES, chunking.chunkBytes());
        describeWindow(step, groupLayout.window);
        describeScratch(step, groupLayout.scratch, memory.scratch());
        return block;
    }

    private static long reciprocal(int divisor) {
        return OffsetAllocator.divideUp(1L << Integer.SIZE, Math.max(1, divisor));
    }

    private static void describeWindow(Struct<StepField> step, WindowLayout window) {
        step.set(StepField.SIGNALS_PER_RANK, window.signalsPerRank);
        step.set(StepField.ANNOUNCEMENTS_AT, window.announcementsAt);
        step.set(StepField.ANNOUNCEMENT_BYTES, window.announcementBytes);
        step.set(StepField.ROWS_AT, window.rowsAt);
        step.set(StepField.SCALES_AT, window.scalesAt);
        step.set(StepField.OUTPUTS_AT, window.outputsAt);
        step.set(StepField.SOURCE_RANKS_AT, window.sourceRanksAt);
        step.set(StepField.SOURCE_TOKENS_AT, window.sourceTokensAt);
        step.set(StepField.TOKEN_IDS_AT, window.tokenIdsAt);
        step.set(StepField.ROW_EXPERTS_AT, window.rowExpertsAt);
        step.set(StepField.WEIGHTS_AT, window.weightsAt);
        step.set(StepField.GRADIENTS_AT, window.gradientsAt);
        step.set(StepField.ROW_LISTS_AT, window.rowListsAt);
    }

    private static void describeScratch(Struct<StepField> step, ScratchLayout scratch, long base) {
        step.set(StepField.RANK_ORDER, base + scratch.rankOrderAt);
        step.set(StepField.REPLICA_TABLE, base + scratch.replicaTableAt);
        step.set(StepField.TABLE_BYTES, scratch.countersAt);
        step.set(StepField.SLOT_LOADS, base + scratch.countersAt);
        step.set(StepField.SOURCE_OFFSETS, base + scratch.sourceOffsetsAt);
        step.set(StepField.BUCKET_TOTALS, base + scratch.bucketTotalsAt);
        step.set(StepField.EXPERT_STARTS, base + scratch.expertStartsAt);
        step.set(StepField.RANK_ROWS, base + scratch.rankRowsAt);
        step.set(StepField.FORWARDED_CHOICES, base + scratch.forwardedChoicesAt);
        step.set(StepField.RECORD_ENDS, base + scratch.recordEndsAt);
        step.set(StepField.EXPERT_COUNTS, base + scratch.expertCountsAt);
        step.set(StepField.EXPERT_ENDS, base + scratch.expertEndsAt);
        step.set(StepField.ROW_COUNT, base + scratch.rowCountAt);
    }
}
