package io.ep4j.internal.runtime;

import io.ep4j.BadCallException;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.lifetime.TrackedLifetime;
import io.ep4j.internal.monitor.CallRecorder;
import io.ep4j.internal.monitor.Operation;
import io.ep4j.spi.Device;
import java.time.Duration;

/** What lanes, channels and collectives have in common: kernels to watch, and a gate before their memory. */
public abstract class CallQueue implements TrackedLifetime.User {
    public final CloseGuard guard;
    public final CallTracker tracker;
    public final QueueStream stream;
    public final CallRecorder recorder;
    public final RetainedArguments retained = new RetainedArguments(this);

    /** Covers the tensors that show this endpoint's own memory. */
    public final TrackedLifetime lifetime = new TrackedLifetime();

    private final int rank;
    private final Device device;
    private final LaunchConfig launch;
    private volatile boolean retired;

    public CallQueue(
            GroupLayout groupLayout,
            QueueMemory memory,
            LaunchConfig launch,
            FailureState failure,
            QueueStream stream,
            String place) {
        this.launch = launch;
        this.stream = stream;
        rank = memory.rank();
        device = memory.device();
        guard = new CloseGuard(rank);
        tracker = new CallTracker(groupLayout, memory, launch, failure, place);
        recorder = failure.monitor().newRecorder(place);
    }

    /** Waits for the calls so far, and throws the first error that has not been thrown. */
    public final void check() {
        guard.during(this::checkOnceShut);
    }

    /** Throws if the group has ended, as far as the host knows by now. */
    public final void throwIfFailed() {
        guard.during(tracker::throwIfFailed);
    }

    /** Refuses further calls, and returns whether a call in progress on another thread ended in time. */
    public final boolean shut(Duration patience) {
        return guard.shut(patience);
    }

    /** Does {@link #check} for the thread that has {@link #shut} it. */
    public final void checkOnceShut() {
        tracker.awaitCalls();
        tracker.throwIfFailed();
        tracker.throwUnheard();
    }

    /** Takes back the memory that it has lent. It must have been shut, and its stream drained. */
    public final void retire() {
        guard.evenIfShut(launch.hostTimeout(), () -> retired = true);
        lifetime.end();
    }

    @Override
    public final boolean isClosed() {
        return retired;
    }

    /** Waits until no call made so far can touch what it was given. */
    @Override
    public final void awaitIdle() {
        guard.evenIfShut(launch.hostTimeout(), () -> {
            if (!retired) {
                stream.drain();
            }
        });
    }

    /** Starts a call; {@link #leave} must follow. */
    public final void enter(Operation operation) {
        guard.enter();
        recorder.begin(operation);
    }

    public final void leave() {
        try {
            recorder.end();
        } finally {
            guard.leave();
        }
    }

    /** Returns a new call's ticket: 0 in a graph, where it would mean nothing. */
    public final int ticket() {
        return stream.isCapturing() ? 0 : tracker.nextTicket();
    }

    /** Ends a call of all ranks by throwing what the host knows by now. */
    public final void end(int ticket) {
        tracker.launched(ticket);
        if (!device.asynchronous() || launch.lockstep() != null) {
            device.synchronize(stream.current(), launch.hostTimeout());
            tracker.throwLatest();
        }
    }

    /** Returns this rank's complaint, worded as the others will get it. */
    public final BadCallException refused(String complaint) {
        return tracker.refused("rank " + rank + ": " + KernelArgs.fitted(complaint));
    }
}
