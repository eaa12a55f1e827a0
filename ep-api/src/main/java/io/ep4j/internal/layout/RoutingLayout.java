package io.ep4j.internal.layout;

import io.ep4j.GroupSpec;
import io.ep4j.internal.abi.BatchField;
import io.ep4j.internal.abi.KernelSizes;
import io.ep4j.internal.abi.Struct;

/**
 * The tables that the {@code ROUTE} phase writes for this rank's own tokens. They are a part of a lane's scratch
 * memory, or of a handle's memory.
 */
public final class RoutingLayout {
    public final OffsetAllocator allocator = new OffsetAllocator();
    public final long bytes;
    private final long choicesAt;
    private final long recordIndexesAt;
    private final long tileOffsetsAt;
    private final long headerAt;

    RoutingLayout(Capacity capacity, int tokens, int tiles) {
        GroupSpec spec = capacity.spec();
        choicesAt = allocator.reserve(tokens, spec.topK(), KernelSizes.CHOICE_BYTES);
        recordIndexesAt = allocator.reserve(tokens, spec.topK(), Integer.BYTES);
        tileOffsetsAt =
                allocator.reserve(tiles + 1L, capacity.expertSlots().total() + 2L * capacity.ranks(), Integer.BYTES);
        headerAt = allocator.reserve(KernelSizes.ROUTING_HEADER_BYTES);
        bytes = allocator.size();
    }

    /** Points the kernel arguments at the routing that starts at this address. */
    public void writeTo(Struct<BatchField> args, long address) {
        args.set(BatchField.CHOICES, address + choicesAt);
        args.set(BatchField.RECORD_INDEXES, address + recordIndexesAt);
        args.set(BatchField.TILE_OFFSETS, address + tileOffsetsAt);
        args.set(BatchField.ROUTING, address + headerAt);
    }
}
