package io.ep4j.internal.layout;

import io.ep4j.internal.abi.ChannelField;
import io.ep4j.internal.abi.ChannelPeerField;
import io.ep4j.internal.abi.KernelSizes;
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
     * Returns the size of the scratch memory: the queue's state, the channels, and the table of their peers.
     */
    public long scratchBytes() {
        return dataBytes == 0 ? 0 : peersAt() + (long) ranks * Struct.sizeOf(ChannelPeerField.class);
    }

    /** Returns the offset, in a channel window, of the count of the signals that have come from a rank. */
    public long signalsAt(int source) {
        return (long) source * Long.BYTES;
    }

    public long dataAt() {
        return OffsetAllocator.roundUp(signalsAt(ranks), 256);
    }

    public long channelsAt() {
        return KernelSizes.STATE_BYTES;
    }

    public long peersAt() {
        return channelsAt() + Struct.sizeOf(ChannelField.class);
    }
}
