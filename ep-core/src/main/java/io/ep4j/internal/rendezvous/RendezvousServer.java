package io.ep4j.internal.rendezvous;

import io.ep4j.SetupException;
import io.ep4j.internal.net.Frames;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.text.Format;
import java.io.BufferedInputStream;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The listener through which groups form and all-gather. A process's groups share one for each port. */
final class RendezvousServer {
    static final Duration HANDSHAKE = Duration.ofSeconds(20);

    private static final Logger LOG = LoggerFactory.getLogger(RendezvousServer.class);
    private static final Map<Integer, RendezvousServer> OPEN = new HashMap<>();
    private static final Duration LINGER = Duration.ofSeconds(10);
    private static final int MOST_HELLO_BYTES = 1 << 20;

    private final ServerSocket listener;
    private final String secret;
    private final String purpose;
    private final Set<Socket> sockets = ConcurrentHashMap.newKeySet();
    private final Strangers strangers = new Strangers();
    private final AtomicInteger refused = new AtomicInteger();
    private final Map<String, PendingGroup> forming = new TreeMap<>();

    /** The ranks that have been, or are about to be, given an answer that is not yet written. */
    private final AtomicInteger owed = new AtomicInteger();

    private final Semaphore stopped = new Semaphore(0);
    private int users;

    private RendezvousServer(ServerSocket listener, String secret, String purpose) {
        this.listener = listener;
        this.secret = secret;
        this.purpose = purpose;
    }

    /** Returns this process's hub on a port, started if need be. Each call is paired with a {@link #release}. */
    static RendezvousServer acquire(InetSocketAddress address, String secret, String purpose) throws IOException {
        synchronized (OPEN) {
            RendezvousServer rendezvousServer = OPEN.get(address.getPort());
            if (rendezvousServer == null) {
                ServerSocket listener = new ServerSocket();
                try {
                    listener.setReuseAddress(true);
                    listener.bind(address, 4096);
                } catch (IOException e) {
                    listener.close();
                    throw e;
                }
                return acquire(listener, secret, purpose);
            }
            rendezvousServer.users++;
            return rendezvousServer;
        }
    }

    /** Starts a hub on a listener, which it takes over. */
    static RendezvousServer acquire(ServerSocket listener, String secret, String purpose) {
        synchronized (OPEN) {
            RendezvousServer rendezvousServer = new RendezvousServer(listener, secret, purpose);
            rendezvousServer.users++;
            OPEN.put(rendezvousServer.port(), rendezvousServer);
            start(rendezvousServer::listen);
            return rendezvousServer;
        }
    }

    int port() {
        return listener.getLocalPort();
    }

    /** Lets the answers that are due go out, since the process may be about to exit, and stops with the last user. */
    void release() {
        long deadline = System.nanoTime() + LINGER.toNanos();
        while (owed.get() > 0 && deadline - System.nanoTime() > 0) {
            LockSupport.parkNanos(200_000);
        }
        synchronized (OPEN) {
            if (--users == 0) {
                OPEN.remove(port(), this);
                closeQuietly(listener);
                sockets.forEach(RendezvousServer::closeQuietly);
                synchronized (this) {
                    notifyAll();
                }
                awaitStop();
            }
        }
    }

    /** The port is free for the next group only once the thread in {@code accept} has let go of it. */
    private void awaitStop() {
        try {
            if (!stopped.tryAcquire(LINGER.toSeconds(), TimeUnit.SECONDS)) {
                LOG.debug("the rendezvous on port {} is slow to stop", port());
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }

    private void listen() {
        while (!listener.isClosed()) {
            try {
                Socket socket = listener.accept();
                sockets.add(socket);
                if (listener.isClosed()) {
                    socket.close();
                }
                strangers.admit(socket);
                start(() -> serve(socket));
            } catch (IOException e) {
                if (!listener.isClosed()) {
                    LOG.warn(
                            "the rendezvous on port {} cannot accept: {}; check ulimit -n",
                            port(),
                            Format.messageOf(e));
                    LockSupport.parkNanos(1_000_000_000);
                }
            }
        }
        stopped.release();
    }

    private void serve(Socket socket) {
        try (socket) {
            try {
                socket.setTcpNoDelay(true);
                socket.setKeepAlive(true);
                Handshake.accept(socket, secret, purpose, HANDSHAKE);
            } finally {
                strangers.remove(socket);
            }
            InputStream in = new BufferedInputStream(socket.getInputStream());
            socket.setSoTimeout((int) HANDSHAKE.toMillis());
            JoinRequest joinRequest = RecordCodec.decode(Frames.read(in, MOST_HELLO_BYTES), JoinRequest.class);
            socket.setSoTimeout(0);
            relay(socket, in, joinRequest, join(joinRequest));
        } catch (Handshake.RejectedException e) {
            if (refused.incrementAndGet() == 1) {
                LOG.warn("the rendezvous refused {}: {}", socket.getRemoteSocketAddress(), e.getMessage());
            }
        } catch (IOException | SetupException | InterruptedException e) {
            LOG.debug("the rendezvous lost {}: {}", socket.getRemoteSocketAddress(), e.toString());
        } finally {
            sockets.remove(socket);
        }
    }

    private synchronized PendingGroup join(JoinRequest joinRequest) throws InterruptedException, IOException {
        PendingGroup pendingGroup =
                forming.computeIfAbsent(joinRequest.key(), key -> new PendingGroup(joinRequest, owed));
        pendingGroup.seat(joinRequest);
        while (!pendingGroup.decided) {
            if (listener.isClosed()) {
                throw new IOException("the hub has closed");
            }
            if (pendingGroup.full() || pendingGroup.nanosLeft() <= 0) {
                forming.remove(joinRequest.key());
                pendingGroup.decide(hint());
                owed.addAndGet(pendingGroup.seated());
                notifyAll();
            } else {
                TimeUnit.NANOSECONDS.timedWait(this, pendingGroup.nanosLeft());
            }
        }
        return pendingGroup;
    }

    private String hint() {
        String others = forming.isEmpty() ? "" : " (others wait for " + Format.joinFirst(forming.keySet(), ", ") + ")";
        int count = refused.get();
        return others + (count == 0 ? "" : " (refused for a wrong secret: " + Format.count(count, "caller") + ")");
    }

    private void relay(Socket socket, InputStream in, JoinRequest joinRequest, PendingGroup pendingGroup)
            throws IOException {
        try {
            answer(socket, pendingGroup.fault.isEmpty() ? Frames.pack(List.of()) : Frames.failure(pendingGroup.fault));
            Duration timeout = Duration.ofMillis(joinRequest.timeoutMillis());
            while (pendingGroup.fault.isEmpty()) {
                // An open group may be quiet for any time; this read ends when the rank or the hub closes.
                byte[] part = Frames.read(in, Frames.MAX_PART_BYTES);
                byte[] reply;
                try {
                    reply = pendingGroup
                            .allGatherState
                            .gather(joinRequest.groupRank(), part, timeout)
                            .packed();
                } catch (SetupException e) {
                    reply = Frames.failure(Format.messageOf(e));
                }
                answer(socket, reply);
            }
        } finally {
            pendingGroup.allGatherState.leave(joinRequest.groupRank());
        }
    }

    private void answer(Socket socket, byte[] reply) throws IOException {
        try {
            Frames.write(socket.getOutputStream(), reply);
        } finally {
            owed.decrementAndGet();
        }
    }

    private static void start(Runnable task) {
        Thread thread = new Thread(null, task, "ep4j-rendezvous", 256 << 10);
        thread.setDaemon(true);
        thread.start();
    }

    static void closeQuietly(Closeable socket) {
        try {
            socket.close();
        } catch (IOException e) {
            LOG.debug("closing a rendezvous socket failed", e);
        }
    }
}
