package io.ep4j.internal.net;

import java.io.Closeable;
import java.io.IOException;
import java.net.Socket;
import java.net.SocketException;
import java.util.HashSet;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Owns open sockets. Closing the set closes all of them, which wakes every thread blocked on one. Thread-safe. */
public final class SocketSet implements AutoCloseable {
    private final Set<Socket> sockets = new HashSet<>();
    private boolean closed;

    /** Takes ownership of a socket. If the set is already closed, this closes the socket and throws. */
    public synchronized void add(Socket socket) throws SocketException {
        if (closed) {
            closeQuietly(socket);
            throw new SocketException("the group is closed");
        }
        sockets.add(socket);
    }

    /** Gives up ownership of a socket without closing it. Returns false if the set did not own the socket. */
    public synchronized boolean remove(Socket socket) {
        return sockets.remove(socket);
    }

    /** Closes one socket, if the set still owns it. */
    public void close(Socket socket) {
        if (remove(socket)) {
            closeQuietly(socket);
        }
    }

    @Override
    public synchronized void close() {
        closed = true;
        sockets.forEach(SocketSet::closeQuietly);
        sockets.clear();
    }

    /** Closes a socket, a socket channel or a selector, and ignores a failure to do so. */
    public static void closeQuietly(@Nullable Closeable resource) {
        try {
            if (resource != null) {
                resource.close();
            }
        } catch (IOException e) {
            // The operating system releases the descriptor even when close() reports an error.
        }
    }
}
