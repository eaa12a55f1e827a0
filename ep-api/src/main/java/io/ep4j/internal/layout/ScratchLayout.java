package io.ep4j.internal.layout;

import io.ep4j.GroupSpec;
import io.ep4j.internal.abi.KernelSizes;
import io.ep4j.internal.abi.LinkField;
import io.ep4j.internal.abi.PeerField;
import io.ep4j.internal.abi.Struct;

/** A lane's private device memory. It starts with the kernels' state; {@link io.ep4j.internal.abi.StepField} describes the rest. */
public final class ScratchLayout {
    public final OffsetAllocator allocator = new OffsetAllocator();
    public final long rankOrderAt;

    /** For each protocol: its peers, out links and in links, each with room for every rank. */
    public final long throughputTablesAt;

    public final long lowLatencyTablesAt;
    public final long replicaTableAt;

    /** The tokens for each slot, then the waits for each rank. The tables end here. */
    public final long countersAt;

    public final long routingAt;
    public final long sourceOffsetsAt;
    public final long bucketTotalsAt;
    public final long expertStartsAt;
    public final long rankRowsAt;
    public final long forwardedChoicesAt;
    public final long recordEndsAt;
    public final long expertCountsAt;
    public final long expertEndsAt;
    public final long rowCountAt;
    final long bytes;

    ScratchLayout(Capacity capacity, Islands islands, Chunking throughput, Chunking decode, RoutingLayout routing) {
        GroupSpec spec = capacity.spec();
        int ranks = islands.ranks();
        int slots = capacity.expertSlots().total();
        int sharedBuckets = slots + ranks;
        long keptTokens = Math.max(
                (long) islands.maxSourcesPerGateway() * throughput.maxTokens(),
                (long) islands.maxRemoteRanks() * decode.maxTokens());
        long tableBytes = Struct.sizeOf(PeerField.class) + 2L * Struct.sizeOf(LinkField.class);

        allocator.reserve(KernelSizes.STATE_BYTES);
        rankOrderAt = allocator.reserve(ranks, Integer.BYTES);
        throughputTablesAt = allocator.reserve(ranks, tableBytes);
        lowLatencyTablesAt = allocator.reserve(ranks, tableBytes);
        replicaTableAt = allocator.reserve(2L * spec.experts() + slots, Integer.BYTES);
        countersAt = allocator.reserve(slots + ranks, Long.BYTES);
        routingAt = allocator.reserve(routing.bytes);
        sourceOffsetsAt = allocator.reserve(ranks, sharedBuckets, Integer.BYTES);
        bucketTotalsAt = allocator.reserve(sharedBuckets, Integer.BYTES);
        expertStartsAt = allocator.reserve(slots, Integer.BYTES);
        rankRowsAt = allocator.reserve(2, ranks, Long.BYTES);
        forwardedChoicesAt = allocator.reserve(keptTokens, spec.topK(), KernelSizes.CHOICE_BYTES);
        recordEndsAt = allocator.reserve(throughput.chunks(), ranks, Integer.BYTES);
        expertCountsAt = allocator.reserve(capacity.localExperts(0), Integer.BYTES);
        expertEndsAt = allocator.reserve(capacity.localExperts(0), Integer.BYTES);
        rowCountAt = allocator.reserve(Integer.BYTES);
        bytes = allocator.size();
    }
}
