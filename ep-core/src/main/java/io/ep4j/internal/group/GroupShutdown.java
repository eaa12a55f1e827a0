package io.ep4j.internal.group;

import io.ep4j.GroupFailedException;
import io.ep4j.internal.runtime.CallQueue;
import io.ep4j.internal.runtime.FailureState;
import io.ep4j.internal.runtime.Timeouts;
import io.ep4j.spi.Network;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/** Stops a rank's calls, kernels and network, in that order. The group runs this once, under its lock. */
record GroupShutdown(
        int rank,
        CallQueues queues,
        @Nullable Network network,
        FailureState failure,
        Timeouts timeouts,
        ResourceStack resources) {

    /**
     * Stops this rank's calls and frees their memory.
     *
     * @param throwsErrors whether to throw the first error that the caller has not seen
     * @param finishedCalls is given how many calls each queue had finished, or nothing if the group had ended first
     */
    void run(boolean throwsErrors, Consumer<List<Long>> finishedCalls) {
        boolean abortedCall = stopCalls();
        boolean alreadyThrown = failure.wasThrown();
        abandonIfEnded();
        // If a queue does not become idle, its kernels may still use the memory. This then throws, because leaking the
        // memory is safer than freeing it.
        queues.all().forEach(CallQueue::awaitIdle);
        abandonIfEnded();
        queues.all().forEach(CallQueue::release);
        try (resources) {
            finishedCalls.accept(failure.hasEnded() ? List.of() : failure.callCounts());
            if (throwsErrors && !alreadyThrown && !abortedCall) {
                queues.all().forEach(CallQueue::checkAfterStop);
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
        if (queues.all().stream()
                        .filter(queue -> !queue.stopCalls(Duration.ZERO))
                        .count()
                == 0) {
            return false;
        }
        failure.endByClose();
        for (CallQueue queue : queues.all()) {
            if (!queue.stopCalls(timeouts.host())) {
                throw new GroupFailedException(
                        "rank " + rank + ": a call on another thread does not end, so the group's memory"
                                + " cannot be freed; look for a kernel of the caller's that does not end");
            }
        }
        return true;
    }
}
