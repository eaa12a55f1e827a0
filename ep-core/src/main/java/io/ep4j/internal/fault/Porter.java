package io.ep4j.internal.fault;

import io.ep4j.SetupException;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.ListenPorts;
import java.io.Closeable;
import java.io.IOException;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketException;
import java.time.Duration;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A rank's listener, which lets in only those who pass the {@link Handshake}, and the owner of its sockets. Each caller
 * is challenged on a thread of its own, and too many unproven ones push out the oldest, so a stranger delays nobody.
 */
final class Porter implements AutoCloseable {
    /** How many unproven callers may wait at once, beyond one for each rank. */
    static final int STRANGERS = 64;

    private static final Logger LOG = LoggerFactory.getLogger(Porter.class);
    private static final Duration PATIENCE = Duration.ofSeconds(10);

    /** Serves a caller that has proved itself. The socket is closed afterwards. */
    @FunctionalInterface
    interface Service {
        void serve(Socket socket) throws IOException;
    }

    private final ServerSocket listener;
    private final int mostUnproven;
    private final Executor helpers;
    private final Set<Socket> sockets = new HashSet<>();
    private final Set<Socket> unproven = new LinkedHashSet<>();
    private volatile CompletableFuture<Void> accepting = CompletableFuture.completedFuture(null);
    private boolean closed;

    /** Starts to listen; callers wait until {@link #start}. */
    Porter(String address, List<Integer> portRange, int ranks, Executor helpers) {
        listener = ListenPorts.listen(address, portRange).socket();
        mostUnproven = ranks + STRANGERS;
        this.helpers = helpers;
    }

    int port() {
        return listener.getLocalPort();
    }

    void start(String secret, String purpose, Service service) {
        accepting = CompletableFuture.runAsync(
                () -> {
                    while (!listener.isClosed()) {
                        acceptOne(secret, purpose, service);
                    }
                },
                helpers);
    }

    private void acceptOne(String secret, String purpose, Service service) {
        try {
            Socket socket = listener.accept();
            admit(socket);
            helpers.execute(() -> challenge(socket, secret, purpose, service));
        } catch (IOException e) {
            if (!listener.isClosed()) {
                LOG.debug("port {} cannot accept: {}", port(), e.toString());
                ShortWaits.pause(Duration.ofMillis(100));
            }
        }
    }

    private synchronized void admit(Socket socket) throws IOException {
        keep(socket);
        unproven.add(socket);
        if (unproven.size() > mostUnproven) {
            drop(unproven.iterator().next());
        }
    }

    private void challenge(Socket socket, String secret, String purpose, Service service) {
        try {
            socket.setTcpNoDelay(true);
            socket.setSoTimeout((int) PATIENCE.toMillis());
            Handshake.accept(socket, secret, purpose, PATIENCE);
            synchronized (this) {
                unproven.remove(socket);
            }
            service.serve(socket);
        } catch (IOException | SetupException e) {
            LOG.debug("port {} turned a caller away: {}", port(), e.toString());
        } finally {
            drop(socket);
        }
    }

    /** Has a socket closed with this, unless it is dropped first. */
    synchronized void keep(Socket socket) throws IOException {
        if (closed) {
            socket.close();
            throw new SocketException("the group is closed");
        }
        sockets.add(socket);
    }

    synchronized void drop(Socket socket) {
        sockets.remove(socket);
        unproven.remove(socket);
        closeQuietly(socket);
    }

    /** The listener goes first, so that whoever sees a line end and calls to ask why is refused. */
    @Override
    public void close() {
        closeQuietly(listener);
        // The port is free only once the thread in accept() has let go of it.
        ShortWaits.within(PATIENCE, accepting);
        synchronized (this) {
            closed = true;
            List.copyOf(sockets).forEach(this::drop);
        }
    }

    private static void closeQuietly(Closeable socket) {
        try {
            socket.close();
        } catch (IOException e) {
            LOG.debug("a socket failed to close", e);
        }
    }
}
