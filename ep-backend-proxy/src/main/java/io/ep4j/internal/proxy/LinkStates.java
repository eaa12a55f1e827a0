package io.ep4j.internal.proxy;

import io.ep4j.spi.NetworkBackend.FaultListener;
import java.util.concurrent.atomic.AtomicIntegerArray;
import org.jspecify.annotations.Nullable;

/** Records which of a rank's links are up, and forwards the first report of each link's loss. Thread-safe. */
final class LinkStates implements FaultListener {
    private static final int UP = 0;
    private static final int DOWN = 1;

    private final AtomicIntegerArray states;
    private volatile FaultListener listener;

    LinkStates(int ranks, FaultListener listener) {
        states = new AtomicIntegerArray(ranks);
        this.listener = listener;
    }

    void reportTo(FaultListener next) {
        listener = next;
    }

    boolean isUp(int peer) {
        return states.get(peer) == UP;
    }

    /** Marks a link as down without reporting it. */
    void markDown(int peer) {
        states.set(peer, DOWN);
    }

    @Override
    public void linkLost(int peer, String cause, @Nullable Throwable error) {
        if (states.getAndSet(peer, DOWN) == UP) {
            listener.linkLost(peer, cause, error);
        }
    }
}
