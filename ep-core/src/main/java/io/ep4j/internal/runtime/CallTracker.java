package io.ep4j.internal.runtime;

import io.ep4j.BadCallException;
import io.ep4j.GroupSpec;
import io.ep4j.internal.abi.ErrorCode;
import io.ep4j.internal.abi.StatusField;
import io.ep4j.internal.concurrent.Backoff;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.text.Format;
import java.util.Arrays;

/** Follows a lane's calls from the host, and turns what its kernels found into exceptions, each thrown once. */
public final class CallTracker {
    private static final int RING = StatusField.REJECTION_RING;

    private final KernelStatus kernelStatus;
    private final GroupSpec spec;
    private final LaunchConfig launch;
    private final FailureState failure;
    private final int rank;
    private final String place;

    /** For each place in the ring, the call whose refusal has been thrown from there. */
    private final long[] thrownCalls = new long[RING];

    private long checked;
    private int lastTicket;
    private int awaitedTicket;

    CallTracker(GroupLayout groupLayout, QueueMemory memory, LaunchConfig launch, FailureState failure, String place) {
        kernelStatus = new KernelStatus(memory, groupLayout.islands.ranks(), place);
        spec = groupLayout.capacity.spec();
        rank = memory.rank();
        this.launch = launch;
        this.failure = failure;
        this.place = place;
        Arrays.fill(thrownCalls, -1);
        failure.attach(kernelStatus);
    }

    /** Returns a number for a call that is not being captured; never 0. */
    int nextTicket() {
        lastTicket += lastTicket == -1 ? 2 : 1;
        return lastTicket;
    }

    /** Notes that all kernels of the call with this ticket are on the stream. */
    public void launched(int ticket) {
        if (ticket != 0) {
            awaitedTicket = ticket;
        }
    }

    /** Throws if the group has ended, here or on another lane. */
    public void throwIfFailed() {
        noteFailure();
        failure.throwIfEnded();
    }

    /** Waits until the dispatch with this ticket has counted its rows, and returns them. */
    public int awaitRowCount(int ticket) {
        int outcome = (int) await(StatusField.DISPATCH_RESULT, Integer.SIZE, ticket);
        throwIfFailed();
        if (outcome < 0) {
            throw refusal(outcome & Integer.MAX_VALUE);
        }
        return outcome;
    }

    /** Waits until every call that has been launched whole has ended its waits, or the group has ended. */
    void awaitCalls() {
        await(StatusField.FINISHED_SEQUENCE, 0, awaitedTicket);
    }

    /** Throws the refusal of the call that has just ended, if it was refused. */
    void throwLatest() {
        throwIfFailed();
        long refusals = kernelStatus.read(StatusField.REJECTIONS);
        if (refusals > checked) {
            checked = refusals;
            throw refusal(refusals - 1);
        }
    }

    /** Returns whether a call has been refused that {@link #throwLatest} has not thrown yet. */
    public boolean hasRefusal() {
        return kernelStatus.read(StatusField.REJECTIONS) > checked;
    }

    /** Throws the oldest refusal that the caller has not been thrown yet, if there is one. */
    void throwUnheard() {
        long refusals = kernelStatus.read(StatusField.REJECTIONS);
        for (checked = Math.max(checked, refusals - RING); checked < refusals; ) {
            long number = checked++;
            ErrorReport report = kernelStatus.rejection(number);
            boolean thrownByCall = report.cause() == ErrorCode.BAD_ARGUMENT && report.rank() == rank;
            if (!thrownByCall && thrownCalls[(int) (number % RING)] != report.call()) {
                throw refusal(number);
            }
        }
    }

    /** Returns the exception for a refused call, and tells the monitor of it. */
    public BadCallException refused(String message) {
        failure.monitor().rejected(message);
        return new BadCallException(message);
    }

    private BadCallException refusal(long number) {
        ErrorReport report = kernelStatus.rejection(number);
        thrownCalls[(int) (number % RING)] = report.call();
        return refused(report.asRefusal(spec));
    }

    private void noteFailure() {
        if (kernelStatus.read(StatusField.FAILED) != 0 && !failure.hasEnded()) {
            failure.awaitFaultReport(place);
        }
    }

    /** Waits until a word holds a ticket, at this shift, or the group ends; returns the word. */
    private long await(StatusField field, int shift, int ticket) {
        long deadline = 0;
        long progress = 0;
        for (int attempt = 0; ; attempt++) {
            long word = kernelStatus.read(field);
            noteFailure();
            if ((int) (word >>> shift) == ticket || failure.hasEnded()) {
                return word;
            }
            long finished = kernelStatus.read(StatusField.FINISHED_SEQUENCE);
            if (attempt == 0 || finished != progress) {
                progress = finished;
                deadline = System.nanoTime() + launch.hostTimeout().toNanos();
            } else if (System.nanoTime() - deadline > 0) {
                failure.end(
                        "rank " + rank + ": the stream of " + place + " has not moved for "
                                + Format.duration(launch.hostTimeout())
                                + "; look for a CUDA error or an endless kernel ahead of the call, or raise timeout",
                        null);
            }
            Backoff.pause(attempt);
        }
    }
}
