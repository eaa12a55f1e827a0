package io.ep4j.internal.concurrent;

import java.util.concurrent.locks.LockSupport;

/** How the host pauses while it polls a device: it spins, then yields, then naps. */
public final class Backoff {
    private static final int SPINS = 200;
    private static final int YIELDS = 2000;
    private static final long NAP_NANOS = 50_000;

    private Backoff() {}

    /** Pauses after this many failed polls. */
    @SuppressWarnings("ThreadPriorityCheck") // The yield is for ranks that outnumber the cores.
    public static void pause(int attempt) {
        if (attempt >= 0 && attempt < SPINS) {
            Thread.onSpinWait();
        } else if (attempt >= 0 && attempt < SPINS + YIELDS) {
            Thread.yield();
        } else {
            LockSupport.parkNanos(NAP_NANOS);
        }
    }
}
