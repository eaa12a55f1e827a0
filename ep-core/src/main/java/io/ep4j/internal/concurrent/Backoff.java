package io.ep4j.internal.concurrent;

import java.util.concurrent.locks.LockSupport;

/** Pauses the host between polls of a device: first by spinning, then by yielding, and then by sleeping. */
public final class Backoff {
    private static final int SPINS = 200;
    private static final int YIELDS = 2000;

    /** The last attempt after which {@link #pause} does not sleep. */
    public static final int LAST_AWAKE_ATTEMPT = SPINS + YIELDS - 1;

    private static final long SLEEP_NANOS = 50_000;

    private Backoff() {}

    /** Pauses after this many failed polls. A count that has overflowed sleeps. */
    @SuppressWarnings("ThreadPriorityCheck") // The yield is for ranks that outnumber the cores.
    public static void pause(int attempt) {
        if (attempt >= 0 && attempt < SPINS) {
            Thread.onSpinWait();
            return;
        }
        WaitHook.run();
        if (attempt >= 0 && attempt < SPINS + YIELDS) {
            Thread.yield();
        } else {
            LockSupport.parkNanos(SLEEP_NANOS);
        }
    }
}
