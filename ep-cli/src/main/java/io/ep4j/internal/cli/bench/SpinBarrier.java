package io.ep4j.internal.cli.bench;

import io.ep4j.EpException;
import java.util.concurrent.Phaser;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;

/**
 * A barrier that releases its threads at nearly the same instant. The threads first sleep until all have arrived, which
 * leaves the cores to those that are still working. Then they spin until all are awake, so that no wake-up delay falls
 * into the time that is measured next.
 */
final class SpinBarrier {
    private static final long TIMEOUT_MINUTES = 10;

    private static final int SPINS_PER_YIELD = 4096;

    private final int threads;
    private final boolean oversubscribed;
    private final Phaser arrived;
    private final AtomicLong awake = new AtomicLong();
    private final AtomicLong releases = new AtomicLong();

    SpinBarrier(int threads) {
        this.threads = threads;
        oversubscribed = threads > Runtime.getRuntime().availableProcessors();
        arrived = new Phaser(threads);
    }

    /** Waits for the other threads. Returns false if the barrier has been aborted. */
    boolean await() {
        return await(() -> {});
    }

    /**
     * Like {@link #await()}, but one thread runs {@code beforeRelease} when all are awake, while the others spin. If
     * that throws, the caller must abort the barrier.
     */
    boolean await(Runnable beforeRelease) {
        try {
            arrived.awaitAdvanceInterruptibly(arrived.arrive(), TIMEOUT_MINUTES, TimeUnit.MINUTES);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new EpException("interrupted while waiting for the other ranks", e);
        } catch (TimeoutException e) {
            throw new EpException(
                    "another rank's step took over " + TIMEOUT_MINUTES + " minutes; use a smaller shape", e);
        }
        long position = awake.getAndIncrement();
        long earlierReleases = position / threads;
        if (position % threads == threads - 1 && !arrived.isTerminated()) {
            beforeRelease.run();
            releases.incrementAndGet();
        }
        // This loop ends, because every thread either has passed the phaser or has failed there and will abort the
        // barrier.
        for (int spins = 1; releases.get() <= earlierReleases && !arrived.isTerminated(); spins++) {
            if (oversubscribed || spins % SPINS_PER_YIELD == 0) {
                yieldCore();
            }
            Thread.onSpinWait();
        }
        return !arrived.isTerminated();
    }

    /** Releases all waiting threads, and makes every later {@link #await} return at once. */
    void abort() {
        arrived.forceTermination();
    }

    @SuppressWarnings("ThreadPriorityCheck") // A thread that was just woken may be queued behind this one.
    private static void yieldCore() {
        Thread.yield();
    }
}
