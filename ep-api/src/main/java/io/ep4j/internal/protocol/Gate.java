package io.ep4j.internal.protocol;

import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;

/** Keeps a lane's memory from being freed under a call: a use after close is an exception, never a crash. */
final class Gate {
    private final ReentrantLock lock = new ReentrantLock();
    private final int rank;
    private volatile boolean closed;

    Gate(int rank) {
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
    void during(Runnable action) {
        enter();
        try {
            action.run();
        } finally {
            leave();
        }
    }

    void requireOpen() {
        if (closed) {
            throw new IllegalStateException("rank " + rank + ": the group is closed");
        }
    }

    /** Lets no one else in, and returns whether whoever was inside left in time. */
    boolean shut(Duration patience) {
        closed = true;
        try {
            if (!lock.tryLock(patience.toNanos(), TimeUnit.NANOSECONDS)) {
                return false;
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            if (!lock.tryLock()) {
                return false;
            }
        }
        lock.unlock();
        return true;
    }
}
