package io.ep4j.internal.group;

import io.ep4j.EpException;
import java.util.ArrayDeque;
import java.util.Deque;

/** Owns what a rank has acquired, and closes it in reverse, whole, whatever fails. Thread-safe. */
final class ResourceStack implements AutoCloseable {
    private final Deque<AutoCloseable> owned = new ArrayDeque<>();

    synchronized <T extends AutoCloseable> T own(T resource) {
        owned.push(resource);
        return resource;
    }

    synchronized void disown(AutoCloseable resource) {
        owned.remove(resource);
    }

    /** Closes everything, adding any failures to the error that is on its way. */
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
        EpException failure = new EpException("the group is closed, but not all that it held could be freed");
        closeAfter(failure);
        if (failure.getSuppressed().length > 0) {
            throw failure;
        }
    }
}
