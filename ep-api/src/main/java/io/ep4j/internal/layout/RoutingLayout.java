package io.ep4j.internal.layout;

import io.ep4j.GroupSpec;
import io.ep4j.internal.abi.KernelSizes;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;

/** All that ROUTE makes of a batch: a part of a lane's scratch memory, or the whole of a handle's. */
public final class RoutingLayout {
    public final OffsetAllocator allocator = new OffsetAllocator();
    final long bytes;
    private final long choicesAt;
    private final long recordIndexesAt;
    private final long tileOffsetsAt;
    private final long validAt;

    RoutingLayout(Capacity capacity, Chunking throughput, Chunking decode) {
        GroupSpec spec = capacity.spec();
        int tiles = Math.max(throughput.tiles(throughput.maxTokens()), decode.tiles(decode.maxTokens()));
        choicesAt = allocator.reserve(spec.maxTokens(), spec.topK(), KernelSizes.CHOICE_BYTES);
        recordIndexesAt = allocator.reserve(spec.maxTokens(), spec.topK(), Integer.BYTES);
        tileOffsetsAt =
                allocator.reserve(tiles + 1L, capacity.expertSlots().total() + 2L * capacity.ranks(), Integer.BYTES);
        validAt = allocator.reserve(Integer.BYTES);
        bytes = allocator.size();
    }

    /** Points a step at the routing at this address. */
    public void writeTo(Struct<StepField> step, long address) {
        step.set(StepField.CHOICES, address + choicesAt);
        step.set(StepField.RECORD_INDEXES, address + recordIndexesAt);
        step.set(StepField.TILE_OFFSETS, address + tileOffsetsAt);
        step.set(StepField.ROUTING_VALID, address + validAt);
    }
}
