package io.ep4j.internal.group;

import io.ep4j.GroupFailedException;
import io.ep4j.internal.dispatch.ExpertLane;
import io.ep4j.internal.runtime.CallQueue;
import io.ep4j.internal.runtime.FailureState;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.spi.Network;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Stops a rank's calls, kernels and network, in that order. The group runs this once, under its lock. */
final class GroupShutdown {
    private final int rank;
    private final List<ExpertLane> lanes;
    private final List<CallQueue> queues;
    private final @Nullable Network network;
    private final LaunchConfig launch;
    private final FailureState failure;
    private final ResourceStack resources;
    private List<Long> finishedCalls = List.of();

    GroupShutdown(
            int rank,
            List<ExpertLane> lanes,
            List<CallQueue> queues,
            @Nullable Network network,
            LaunchConfig launch,
            FailureState failure,
            ResourceStack resources) {
        this.rank = rank;
        this.lanes = lanes;
        this.queues = queues;
        this.network = network;
        this.launch = launch;
        this.failure = failure;
        this.resources = resources;
    }

    /**
     * Returns how many calls each call queue had finished when the rank stopped, or nothing if the group had ended
     * first.
     */
    List<Long> finishedCalls() {
        return finishedCalls;
    }

    /**
     * Stops this rank's calls and frees their memory. If asked, throws the first error that the caller has not seen.
     */
    void run(boolean throwsErrors) {
        boolean abortedCall = stopCalls();
        boolean alreadyThrown = failure.wasThrown();
        abandonIfEnded();
        // If a stream does not become idle, its kernels may still use the memory. This then throws, because leaking the
        // memory is safer than freeing it.
        lanes.forEach(lane -> lane.queueStream().awaitIdle());
        abandonIfEnded();
        queues.forEach(CallQueue::release);
        try (resources) {
            finishedCalls = failure.hasEnded() ? List.of() : failure.callCounts();
            if (throwsErrors && !alreadyThrown && !abortedCall) {
                queues.forEach(CallQueue::checkAfterStop);
            }
        }
    }

    /** No rank needs the puts of a group that has ended, and a stopped peer would never accept them. */
    private void abandonIfEnded() {
        if (network != null && failure.hasEnded()) {
            network.abandon();
        }
    }

    /** Returns whether a call on another thread had to be aborted. */
    private boolean stopCalls() {
        if (queues.stream().filter(queue -> !queue.stopCalls(Duration.ZERO)).count() == 0) {
            return false;
        }
        failure.end("rank " + rank + ": another thread closed the group during this call", null);
        for (CallQueue queue : queues) {
            if (!queue.stopCalls(launch.hostTimeout())) {
                throw new GroupFailedException(
                        "rank " + rank + ": a call on another thread does not end, so the group's memory"
                                + " cannot be freed; look for a kernel of the caller's that does not end");
            }
        }
        return true;
    }
}
