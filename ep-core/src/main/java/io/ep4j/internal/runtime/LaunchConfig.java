package io.ep4j.internal.runtime;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * How a rank runs its kernels.
 *
 * @param throughputBlocks the SMs that a throughput call may use
 * @param decodeBlocks the same for a low-latency call
 * @param commonBlocks the fewest {@code throughputBlocks} of any rank, for collectives, whose grids must match
 * @param chunkLead how many chunks a rank sends before it waits for the first from others
 * @param lockstep a barrier of all ranks' hosts, to pass before each kernel that waits; null to launch freely
 */
public record LaunchConfig(
        Timeouts timeouts,
        int throughputBlocks,
        int decodeBlocks,
        int commonBlocks,
        int chunkLead,
        @Nullable Runnable lockstep) {
    /** Returns how long the host waits, as of now, for a device that shows no progress. */
    public Duration hostTimeout() {
        return timeouts.host();
    }
}
