package io.ep4j.internal.layout;

import io.ep4j.internal.abi.KernelSizes;
import io.ep4j.internal.abi.PeerField;
import io.ep4j.internal.abi.Struct;

/**
 * The channels' memory. The channel window holds a signal word for each rank, and then the caller's bytes. In a group
 * of one island the window is device memory. Otherwise it is the last part of the staging, where the network can reach
 * it.
 */
public record ChannelLayout(int ranks, long dataBytes) {
    /** Returns the size of the channel window, or 0 for a group without channels. */
    public long windowBytes() {
        return dataBytes == 0 ? 0 : dataAt() + OffsetAllocator.roundUp(dataBytes, 256);
    }

    /**
     * Returns the size of the scratch memory: the queue's state, the table of peers, and the signals sent and awaited.
     */
    public long scratchBytes() {
        return dataBytes == 0 ? 0 : countsAt() + 2L * ranks * Long.BYTES;
    }

    public long dataAt() {
        return OffsetAllocator.roundUp((long) ranks * Long.BYTES, 256);
    }

    public long peersAt() {
        return KernelSizes.STATE_BYTES;
    }

    public long countsAt() {
        return peersAt() + (long) ranks * Struct.sizeOf(PeerField.class);
    }
}
