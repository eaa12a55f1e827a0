package io.ep4j.internal.group;

import io.ep4j.EpException;
import java.util.ArrayDeque;
import java.util.Deque;

/** Owns what a rank has acquired, and closes all of it in reverse order, even if some closes fail. Thread-safe. */
final class ResourceStack implements AutoCloseable {
    private final Deque<AutoCloseable> owned = new ArrayDeque<>();

    synchronized <T extends AutoCloseable> T own(T resource) {
        owned.push(resource);
        return resource;
    }

    synchronized void disown(AutoCloseable resource) {
        owned.remove(resource);
    }

    /** Closes everything, and adds any failures to an error that is about to be thrown. */
    synchronized void closeAfter(Throwable error) {
        while (!owned.isEmpty()) {
            try {
                owned.pop().close();
            } catch (Exception e) {
                error.addSuppressed(e);
            }
        }
    }

    @Override
    public void close() {
        EpException failure = new EpException("the group is closed, but some of its resources could not be freed");
        closeAfter(failure);
        if (failure.getSuppressed().length > 0) {
            throw failure;
        }
    }
}
