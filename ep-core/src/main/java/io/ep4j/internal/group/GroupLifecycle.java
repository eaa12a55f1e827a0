package io.ep4j.internal.group;

import io.ep4j.SetupException;
import io.ep4j.internal.fault.Watchdog;
import io.ep4j.internal.runtime.FailureState;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Network;
import io.ep4j.spi.Rendezvous;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * How a rank's group ends: by a close, or by a shrunk or grown group that replaces it. A group ends in two steps. It
 * first <em>stops</em>, which frees its queues, windows and network. It then <em>leaves</em>, which ends its watchdog,
 * and frees the device and the caller's tensors unless a new group takes them over.
 *
 * <p>Thread-safe. This object's lock keeps the group from stopping while another thread uses its memory.
 */
final class GroupLifecycle implements AutoCloseable {
    /** Allocates the tensors that a new group takes over. */
    final TensorAllocator tensors;

    private final Rendezvous rendezvous;
    private final FailureState failure;
    private final @Nullable Network network;
    private final Watchdog watchdog;
    private final GroupShutdown shutdown;
    private final PlacementState placementState;

    /** The device and the caller's tensors. */
    private final ResourceStack passedOn = new ResourceStack();

    private List<Long> finishedCalls = List.of();

    /** The load when the group was stopped for a shrink. */
    private List<Long> lastLoad = List.of();

    private volatile boolean usingRendezvous;
    private volatile boolean closing;
    private boolean shrinking;
    private boolean stopped;
    private boolean left;

    GroupLifecycle(QueueAllocator allocator, CallQueues queues, PlacementState placementState, Watchdog watchdog) {
        this.placementState = placementState;
        this.watchdog = watchdog;
        rendezvous = allocator.context().rendezvous();
        failure = allocator.failure();
        network = allocator.network();
        int rank = rendezvous.rank();
        tensors = new TensorAllocator(rank, passedOn.own(allocator.context().device()), failure, passedOn);
        shutdown = new GroupShutdown(
                rank, queues, network, failure, allocator.launch().timeouts(), allocator.resources());
    }

    /** Runs an action that uses the group's memory, or throws if the group has stopped. */
    synchronized <T> T callWhileOpen(Supplier<T> action) {
        requireOpen();
        return action.get();
    }

    synchronized void whileOpen(Runnable action) {
        requireOpen();
        action.run();
    }

    /** Runs an action that uses the group's memory, unless the group has stopped. */
    synchronized void ifOpen(Runnable action) {
        if (!stopped) {
            action.run();
        }
    }

    /**
     * Runs all-gathers on the group's rendezvous, after a collective has shown that all ranks have come. A close on
     * another thread, or a fault, ends them. If they fail because a rank has been lost, this throws that fault.
     */
    synchronized <T> T overRendezvous(Supplier<T> allGathers) {
        requireOpen();
        usingRendezvous = true;
        try {
            return watchdog.watchAllGathers(rendezvous, allGathers);
        } catch (SetupException e) {
            requireWorkingRendezvous();
            throw e;
        } finally {
            usingRendezvous = false;
        }
    }

    /**
     * Tells an error on which all ranks have agreed from a failure of the rendezvous, after which every all-gather
     * fails. Such a failure ends the group. No call may be made to find its cause, because rank 0 may have died between
     * two replies, and the ranks that got theirs have gone on to other calls.
     */
    private void requireWorkingRendezvous() {
        failure.throwIfEnded();
        try {
            watchdog.watchAllGathers(rendezvous, () -> rendezvous.allGather(new byte[0]));
        } catch (SetupException e) {
            if (closing) {
                failure.endByClose();
            }
            watchdog.onRendezvousFailed();
            failure.awaitFaultReport("the group's rendezvous has failed: " + Format.messageOf(e));
            failure.throwIfEnded();
        }
    }

    /** Stops the group for a shrink, and returns its last load. {@link #endShrink} must follow. */
    synchronized List<Long> beginShrink(List<Integer> candidates) {
        if (left || shrinking) {
            throw misuse(left ? "the group is closed" : "the group is being shrunk by another thread");
        }
        failure.deviceFailure().ifPresent(error -> {
            throw new SetupException("rank " + rendezvous.rank() + ": this process has lost its CUDA context (" + error
                    + "), so it cannot stay in the group; close the group and end the process");
        });
        watchdog.beginShrink(candidates);
        if (!stopped) {
            lastLoad = placementState.load().tokensPerExpert();
            stop(false);
        }
        shrinking = true;
        return lastLoad;
    }

    synchronized void endShrink() {
        shrinking = false;
    }

    /** Ends the group that this one replaces, and takes its device and the caller's tensors. */
    synchronized void takeOverFrom(GroupLifecycle old) {
        try {
            old.stopWithoutDelivering();
        } finally {
            passedOn.own(old.leave());
        }
    }

    /** Closes a group that has opened for a switch that does not come. */
    void discard() {
        try {
            stopWithoutDelivering();
        } finally {
            close();
        }
    }

    @Override
    public void close() {
        closing = true;
        if (usingRendezvous) {
            rendezvous.close();
        }
        synchronized (this) {
            try (ResourceStack rest = new ResourceStack()) {
                try {
                    if (!stopped) {
                        stop(true);
                    }
                } finally {
                    rest.own(leave());
                }
            }
        }
    }

    /** Stops a group on which no rank will wait for anything again. Waiting for the peers' links would only add a risk. */
    private synchronized void stopWithoutDelivering() {
        if (!stopped) {
            if (network != null) {
                network.abandon();
            }
            stop(false);
        }
    }

    private void stop(boolean throwsErrors) {
        stopped = true;
        shutdown.run(throwsErrors, calls -> finishedCalls = calls);
    }

    /**
     * Tells the other ranks that this rank has left. Returns what is still to be freed, which is nothing on a second
     * call.
     */
    private synchronized AutoCloseable leave() {
        watchdog.leave(finishedCalls);
        if (left) {
            return () -> {};
        }
        left = true;
        return () -> {
            // If a call queue that was given a tensor does not become idle, its kernels may still use the memory. This
            // then throws, because leaking the memory is safer than freeing it.
            tensors.lifetime().end();
            passedOn.close();
        };
    }

    private void requireOpen() {
        if (stopped) {
            throw misuse("the group is closed");
        }
    }

    private IllegalStateException misuse(String text) {
        return new IllegalStateException("rank " + rendezvous.rank() + ": " + text);
    }
}
