package io.ep4j.internal.protocol;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * How a rank runs its kernels.
 *
 * @param hostTimeout how long the host waits for a device that shows no progress
 * @param throughputBlocks the SMs that a throughput call may use
 * @param decodeBlocks the same for a low-latency call
 * @param commonBlocks the fewest {@code throughputBlocks} of any rank, for collectives, whose grids must match
 * @param chunkLead how many chunks a rank sends before it waits for the first from others
 * @param lockstep a barrier of all ranks' hosts, to pass before each kernel that waits; null to launch freely
 */
public record Tuning(
        Duration timeout,
        Duration hostTimeout,
        int throughputBlocks,
        int decodeBlocks,
        int commonBlocks,
        int chunkLead,
        @Nullable Runnable lockstep) {
    /** Derives the host's timeout, which is longer than any kernel of ours waits. */
    public Tuning(
            Duration timeout,
            int throughputBlocks,
            int decodeBlocks,
            int commonBlocks,
            int chunkLead,
            @Nullable Runnable lockstep) {
        this(
                timeout,
                timeout.multipliedBy(2).plusSeconds(10),
                throughputBlocks,
                decodeBlocks,
                commonBlocks,
                chunkLead,
                lockstep);
    }
}
