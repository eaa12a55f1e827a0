package io.ep4j.internal.runtime;

import com.google.common.util.concurrent.Uninterruptibles;
import io.ep4j.internal.concurrent.WaitHook;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

/**
 * Keeps a call queue's memory from being freed during a call, so that a use after close is an exception and never a
 * crash. A call holds the guard's lock from start to end.
 */
public final class CloseGuard {
    private final ReentrantLock lock = new ReentrantLock();
    private final int rank;
    private volatile boolean closed;

    CloseGuard(int rank) {
        this.rank = rank;
    }

    /**
     * Takes the lock for a call; {@link #leave} must follow. Every call is bounded in time, and so this wait is too.
     */
    void enter() {
        if (!lock.tryLock()) {
            awaitLock();
        }
        if (closed) {
            lock.unlock();
            requireOpen();
        }
    }

    private void awaitLock() {
        while (!Uninterruptibles.tryLockUninterruptibly(lock, WaitHook.INTERVAL_NANOS, TimeUnit.NANOSECONDS)) {
            WaitHook.run();
        }
    }

    void leave() {
        lock.unlock();
    }

    /** Runs an action under the lock. Only calls off the hot path use this, because the lambda is allocated. */
    public void run(Runnable action) {
        enter();
        try {
            action.run();
        } finally {
            leave();
        }
    }

    /** Does {@link #run} for an action that has a result. */
    public <T> T call(Supplier<T> action) {
        enter();
        try {
            return action.get();
        } finally {
            leave();
        }
    }

    public void requireOpen() {
        if (closed) {
            throw new IllegalStateException("rank " + rank + ": the group is closed");
        }
    }

    /** Rejects all later calls, and returns whether a call in progress ended within the timeout. */
    boolean close(Duration timeout) {
        closed = true;
        return runWhenIdle(timeout, () -> {});
    }

    /**
     * Runs an action once no call is in progress, even after {@link #close}. Returns false, without running the action,
     * if the timeout passes first. An interrupt does not end the wait, because a thread is often interrupted just
     * before it closes its resources.
     */
    boolean runWhenIdle(Duration timeout, Runnable action) {
        if (!Uninterruptibles.tryLockUninterruptibly(lock, timeout)) {
            return false;
        }
        try {
            action.run();
            return true;
        } finally {
            lock.unlock();
        }
    }
}
