package io.ep4j.internal.protocol;

import java.time.Duration;

/** What lanes and channels have in common: kernels to watch, and a gate before their memory. */
public abstract class Endpoint {
    final Gate gate;
    final Watch watch;

    Endpoint(Geometry geometry, LaneMemory memory, Tuning tuning, Fate fate, String place) {
        gate = new Gate(memory.rank());
        watch = new Watch(geometry, memory, tuning, fate, place);
    }

    /** Waits for the calls so far, and throws the first error that has not been thrown. */
    public final void check() {
        gate.enter();
        try {
            checkOnceShut();
        } finally {
            gate.leave();
        }
    }

    /** Refuses further calls, and returns whether a call in progress on another thread ended in time. */
    public final boolean shut(Duration patience) {
        return gate.shut(patience);
    }

    /** Does {@link #check} for the thread that has {@link #shut} it. */
    public final void checkOnceShut() {
        watch.awaitCalls();
        watch.throwIfFailed();
        watch.throwUnheard();
    }
}
