package io.ep4j.internal.layout;

import io.ep4j.internal.abi.ErrorField;
import io.ep4j.internal.abi.KernelSizes;
import io.ep4j.internal.abi.PeerField;
import io.ep4j.internal.abi.Struct;

/**
 * The collectives' memory. The collectives window and their part of the staging both start with signals and
 * announcements. The window then has two buffers, which consecutive rounds use alternately. The staging has two buffers
 * for outgoing data and two for incoming data. Each buffer has one segment for each rank.
 */
public final class CollectiveLayout {
    /** Segments, and the parts of an all-reduce, start on multiples of a warp's widest load. */
    public static final int ALIGNMENT = 512;

    /** The most blocks that a round has. */
    public static final int MAX_BLOCKS = 32;

    public final OffsetAllocator allocator = new OffsetAllocator();
    public final long segmentBytes;
    public final long bufferBytes;
    public final long announcementsAt;
    public final long buffersAt;

    /** The offset of the staging's incoming buffers, which is also where the window ends. */
    public final long incomingAt;

    /** This offset and the next two are into the scratch memory. */
    public final long rankOrderAt;

    public final long peersAt;
    public final long roundPeersAt;
    private final long scratchBytes;

    CollectiveLayout(int ranks, long roundBytes) {
        segmentBytes = Math.max(1, roundBytes / ranks / ALIGNMENT) * ALIGNMENT;
        bufferBytes = segmentBytes * ranks;
        allocator.reserve(2, MAX_BLOCKS, ranks, Long.BYTES);
        announcementsAt = allocator.reserve(2, ranks, ErrorField.REPORT_BYTES);
        buffersAt = allocator.reserve(2, bufferBytes);
        incomingAt = allocator.size();

        OffsetAllocator scratch = new OffsetAllocator();
        scratch.reserve(KernelSizes.STATE_BYTES);
        rankOrderAt = scratch.reserve(ranks, Integer.BYTES);
        peersAt = scratch.reserve(ranks, Struct.sizeOf(PeerField.class));
        roundPeersAt = scratch.reserve(ranks, Struct.sizeOf(PeerField.class));
        scratchBytes = scratch.size();
    }

    public long windowBytes() {
        return incomingAt;
    }

    public long scratchBytes() {
        return scratchBytes;
    }

    long stagingBytes() {
        return incomingAt + 2 * bufferBytes;
    }
}
