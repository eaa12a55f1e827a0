package io.ep4j.internal.layout;

/**
 * A lane's part of the staging. A dispatch's records go from an out area to an in area, and combine's rows come back
 * from that in area to that out area, so neither direction needs room of its own.
 */
public final class StagingLayout {
    public final OffsetAllocator allocator = new OffsetAllocator();
    /** An area for each other island. */
    public final long throughputOutAt;

    /** An area for each rank that this one is a gateway for. */
    public final long throughputInAt;

    /** An area for each rank of another island, and all of it twice. */
    public final long lowLatencyOutAt;

    public final long lowLatencyInAt;
    public final long inboxStride;
    final long bytes;

    StagingLayout(Islands islands, WindowLayout window, Chunking throughput, Chunking decode) {
        allocator.reserve(window.headerBytes);
        throughputOutAt = allocator.reserve(islands.count() - 1, throughput.areaBytes());
        throughputInAt = allocator.reserve(islands.maxSourcesPerGateway(), throughput.areaBytes());
        inboxStride = Math.multiplyExact(islands.maxRemoteRanks(), decode.areaBytes());
        lowLatencyOutAt = allocator.reserve(2, inboxStride);
        lowLatencyInAt = allocator.reserve(2, inboxStride);
        bytes = allocator.size();
    }
}
