package io.ep4j.internal.runtime;

import io.ep4j.GroupFailedException;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;

/** Keeps a lane's memory from being freed under a call: a use after close is an exception, never a crash. */
public final class CloseGuard {
    private final ReentrantLock lock = new ReentrantLock();
    private final int rank;
    private volatile boolean closed;

    CloseGuard(int rank) {
        this.rank = rank;
    }

    /** Enters; {@link #leave} must follow. A call that is inside is bounded, and so this is. */
    @SuppressWarnings("LockNotBeforeTry")
    void enter() {
        lock.lock();
        if (closed) {
            lock.unlock();
            requireOpen();
        }
    }

    void leave() {
        lock.unlock();
    }

    /** Runs an action inside. It is for calls off the hot path, where a lambda may be allocated. */
    public void during(Runnable action) {
        enter();
        try {
            action.run();
        } finally {
            leave();
        }
    }

    public void requireOpen() {
        if (closed) {
            throw new IllegalStateException("rank " + rank + ": the group is closed");
        }
    }

    /** Lets no one else in, and returns whether whoever was inside left in time. */
    boolean shut(Duration patience) {
        closed = true;
        if (!acquire(patience)) {
            return false;
        }
        lock.unlock();
        return true;
    }

    /** Runs an action once no call is inside. */
    void evenIfShut(Duration patience, Runnable action) {
        if (!acquire(patience)) {
            throw new GroupFailedException("rank " + rank + ": a call on another thread does not end, so the memory"
                    + " that it was given cannot be freed; close its group first");
        }
        try {
            action.run();
        } finally {
            lock.unlock();
        }
    }

    /** An interrupt does not cut it short: a thread is often interrupted just before it closes what it holds. */
    private boolean acquire(Duration patience) {
        long deadline = System.nanoTime() + patience.toNanos();
        boolean interrupted = false;
        try {
            while (true) {
                try {
                    return lock.tryLock(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
                } catch (InterruptedException e) {
                    interrupted = true;
                }
            }
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }
}
