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

/** The order in which a rank stops its calls, kernels and network. Its group runs it once, under its lock. */
final class GroupShutdown {
    private final int rank;
    private final List<ExpertLane> lanes;
    private final List<CallQueue> endpoints;
    private final @Nullable Network network;
    private final LaunchConfig launch;
    private final FailureState failure;
    private final ResourceStack resources;
    private List<Long> finished = List.of();

    GroupShutdown(
            int rank,
            List<ExpertLane> lanes,
            List<CallQueue> endpoints,
            @Nullable Network network,
            LaunchConfig launch,
            FailureState failure,
            ResourceStack resources) {
        this.rank = rank;
        this.lanes = lanes;
        this.endpoints = endpoints;
        this.network = network;
        this.launch = launch;
        this.failure = failure;
        this.resources = resources;
    }

    /** Returns the calls that this rank had finished when it stopped, if it was not cut short. */
    List<Long> finished() {
        return finished;
    }

    /** Ends this rank's part in the calls, and frees what they use. If asked, throws what the caller has not heard. */
    void run(boolean reports) {
        boolean interrupted = shutEndpoints();
        boolean told = failure.wasThrown();
        abandonIfEnded();
        // If the device does not drain, its kernels may still use the memory, which is then better leaked than freed.
        lanes.forEach(lane -> lane.streams().drain());
        abandonIfEnded();
        endpoints.forEach(CallQueue::retire);
        try (resources) {
            finished = failure.hasEnded() ? List.of() : failure.callCounts();
            if (reports && !told && !interrupted) {
                endpoints.forEach(CallQueue::checkOnceShut);
            }
        }
    }

    /** Nobody needs the puts of a group that has ended, and a peer that is stopped would never take them. */
    private void abandonIfEnded() {
        if (network != null && failure.hasEnded()) {
            network.abandon();
        }
    }

    /** Returns whether a call on another thread had to be cut short. */
    private boolean shutEndpoints() {
        if (endpoints.stream().filter(queue -> !queue.shut(Duration.ZERO)).count() == 0) {
            return false;
        }
        failure.end("rank " + rank + ": another thread closed the group during this call", null);
        for (CallQueue queue : endpoints) {
            if (!queue.shut(launch.hostTimeout())) {
                throw new GroupFailedException(
                        "rank " + rank + ": a call on another thread does not end, so the group's memory"
                                + " cannot be freed; look for a kernel of the caller's that does not end");
            }
        }
        return true;
    }
}
