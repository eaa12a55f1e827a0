package io.ep4j.internal.capi;

import io.ep4j.CountedDispatch;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.Pending;
import io.ep4j.internal.dispatch.ExpertLane;
import org.jspecify.annotations.Nullable;

/**
 * A lane, with the objects that a Java caller would hold between two calls. A C caller names only the lane. One thread
 * at a time uses it.
 */
final class CallerLane {
    final ExpertLane lane;

    /** The open borrowed batch, which has been received and not yet been given to a combine. */
    @Nullable
    Dispatched batch;

    @Nullable
    Pending<Dispatched> sentDispatch;

    /** Receives a combine that has been sent, and closes its batch. */
    @Nullable
    Runnable sentCombine;

    @Nullable
    CountedDispatch counted;

    /** The options of the latest dispatch, which the next one probably has too. */
    DispatchOptions options = DispatchOptions.defaults();

    private final int rank;

    CallerLane(ExpertLane lane, int rank) {
        this.lane = lane;
        this.rank = rank;
    }

    Dispatched requireBatch(Call call) {
        if (batch != null) {
            return batch;
        }
        throw misuse(
                call,
                sentDispatch != null || sentCombine != null
                        ? "a call that was sent but not received; call ep4j_receive first"
                        : "no borrowed batch; call it after an ep4j_dispatch that has succeeded");
    }

    /** Returns the error for a call that is out of order. That of a group that has closed or failed comes first. */
    IllegalStateException misuse(Call call, String found) {
        lane.throwIfFailed();
        return new IllegalStateException("rank " + rank + ": " + call.function() + " got a lane that has " + found);
    }
}
