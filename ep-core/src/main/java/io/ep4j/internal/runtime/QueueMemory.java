package io.ep4j.internal.runtime;

import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The memory of a lane, or of the channels, all borrowed from the group.
 *
 * @param windows the address of the window of each rank of the island
 * @param scratch the address of its private device memory
 * @param host host memory of {@link KernelStatus#bytesFor} bytes
 * @param network null in one island
 * @param index its number, which is also that of its outbox and of its part of the staging
 */
public record QueueMemory(
        int rank,
        Device device,
        Map<Integer, Long> windows,
        long scratch,
        Memory host,
        @Nullable Network network,
        int index) {
    public long window() {
        return windowOf(rank);
    }

    /** Returns 0 for a rank of another island. */
    public long windowOf(int peer) {
        return windows.getOrDefault(peer, 0L);
    }
}
