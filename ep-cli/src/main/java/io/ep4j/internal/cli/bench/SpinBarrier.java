package io.ep4j.internal.cli.bench;

import io.ep4j.EpException;
import java.util.concurrent.Phaser;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;

/**
 * A barrier that lets threads go at the same instant. They first sleep until all have come, which leaves the cores to
 * those still working; then they spin until all are awake, so that no wake-up falls into the time that follows.
 */
final class SpinBarrier {
    private static final long PATIENCE_MINUTES = 10;

    private final int threads;
    private final boolean crowded;
    private final Phaser arrived;
    private final AtomicLong awake = new AtomicLong();

    SpinBarrier(int threads) {
        this.threads = threads;
        crowded = threads > Runtime.getRuntime().availableProcessors();
        arrived = new Phaser(threads);
    }

    /** Waits for the other threads, and returns false if one has abandoned the race. */
    boolean await() {
        try {
            arrived.awaitAdvanceInterruptibly(arrived.arrive(), PATIENCE_MINUTES, TimeUnit.MINUTES);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new EpException("interrupted while waiting for the other ranks", e);
        } catch (TimeoutException e) {
            throw new EpException(
                    "another rank's step took over " + PATIENCE_MINUTES + " minutes; use a smaller shape", e);
        }
        // This ends: every thread has left the barrier above, or has failed there and abandons.
        long all = (awake.getAndIncrement() / threads + 1) * threads;
        for (int spins = 1; awake.get() < all && !arrived.isTerminated(); spins++) {
            if (crowded || spins % 4096 == 0) {
                letOthersRun();
            }
            Thread.onSpinWait();
        }
        return !arrived.isTerminated();
    }

    /** Releases everyone, now and later. */
    void abort() {
        arrived.forceTermination();
    }

    @SuppressWarnings("ThreadPriorityCheck") // A thread that was just woken may be queued behind this one.
    private static void letOthersRun() {
        Thread.yield();
    }
}
