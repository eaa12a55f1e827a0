package io.ep4j.internal.layout;

/**
 * A lane's part of the staging. A dispatch sends records from an out buffer to a peer's in buffer. Its combine sends
 * partial sums back from that in buffer to that out buffer, so the return needs no memory of its own.
 */
public final class StagingLayout {
    public final OffsetAllocator allocator = new OffsetAllocator();
    /** The throughput protocol's out buffers, one for each other island. */
    public final long throughputOutAt;

    /** The throughput protocol's in buffers, one for each rank that uses this rank as its gateway. */
    public final long throughputInAt;

    /**
     * The low-latency protocol's out buffers, and then its in buffers. Each has one for each rank of another island,
     * and all of them twice, because consecutive batches alternate between two sets.
     */
    public final long lowLatencyOutAt;

    public final long lowLatencyInAt;
    public final long inboxStride;

    /** The weights of a combine that brings its own: this rank's, and then those for each in buffer. */
    public final long weightsAt;

    final long bytes;

    StagingLayout(int topK, Islands islands, WindowLayout window, Chunking throughput, Chunking lowLatency) {
        allocator.reserve(window.headerBytes);
        throughputOutAt = allocator.reserve(islands.count() - 1, throughput.areaBytes());
        throughputInAt = allocator.reserve(islands.maxSourcesPerGateway(), throughput.areaBytes());
        inboxStride = Math.multiplyExact(islands.maxRemoteRanks(), lowLatency.areaBytes());
        lowLatencyOutAt = allocator.reserve(2, inboxStride);
        lowLatencyInAt = allocator.reserve(2, inboxStride);
        long weightedTokens = Math.max(
                (1L + islands.maxSourcesPerGateway()) * throughput.maxTokens(),
                (1L + islands.maxRemoteRanks()) * lowLatency.maxTokens());
        weightsAt = allocator.reserve(weightedTokens, topK, Float.BYTES);
        bytes = allocator.size();
    }
}
