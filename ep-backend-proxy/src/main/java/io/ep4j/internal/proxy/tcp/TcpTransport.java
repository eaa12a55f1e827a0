package io.ep4j.internal.proxy.tcp;

import io.ep4j.internal.proxy.StagingView;
import io.ep4j.spi.Outbox;
import io.ep4j.spi.PeerSockets;
import io.ep4j.spi.Transport;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.locks.LockSupport;

/**
 * Polls a non-blocking connection to each peer. It uses no selector: every peer sends in every call, so a selector
 * would save few reads, and the JDK's selector allocates for each event.
 */
final class TcpTransport implements Transport {
    private static final long LINGER_POLL_NANOS = 200_000;

    private record PeerConnection(int peer, SocketChannel socket, PutFrameWriter writer, PutFrameReader reader) {}

    private final Request request;
    private final PeerSockets sockets;
    private final StagingView staging;
    private final PeerConnection[] connectionOfRank;
    private PeerConnection[] connections = {};
    private volatile boolean abandoned;

    TcpTransport(Request request) {
        this.request = request;
        staging = new StagingView(request.staging());
        connectionOfRank = new PeerConnection[request.plan().ranks()];
        sockets = request.sockets().open(request.peers());
    }

    @Override
    public byte[] address() {
        return sockets.address();
    }

    @Override
    public void connect(List<byte[]> addresses) {
        sockets.connect(addresses, request.connectTimeout(), request.faults())
                .forEach((peer, socket) -> connectionOfRank[peer] = new PeerConnection(
                        peer, socket, new PutFrameWriter(staging, request.queueDepth()), new PutFrameReader(staging)));
        connections = Arrays.stream(connectionOfRank).filter(Objects::nonNull).toArray(PeerConnection[]::new);
    }

    /** A put to a peer that has closed is dropped. */
    @Override
    public void put(int peer, long source, long destination, long bytes, long signalOffset, long signalValue) {
        if (connectionOfRank[peer].socket().isOpen()) {
            connectionOfRank[peer].writer().add(source, destination, bytes, signalOffset, signalValue);
        }
    }

    @Override
    public int pending(int peer) {
        return connectionOfRank[peer].socket().isOpen()
                ? connectionOfRank[peer].writer().pending()
                : 0;
    }

    @Override
    public boolean progress() {
        boolean worked = false;
        for (PeerConnection connection : connections) {
            if (connection.socket().isOpen()) {
                try {
                    worked |= connection.writer().write(connection.socket());
                    worked |= connection.reader().read(connection.socket());
                } catch (IOException e) {
                    // Closing the socket also releases a peer that lingers in close().
                    closeQuietly(connection);
                    // Reporting an orderly close would be harmless, but every rank would then poll the closing rank.
                    if (!connection.reader().sawCloseMarker()) {
                        request.faults().linkLost(connection.peer(), e.getMessage() + "; see both ranks' logs", e);
                    }
                }
            }
        }
        return worked;
    }

    @Override
    public void abandon() {
        abandoned = true;
    }

    /**
     * Closing a socket that is still receiving resets it, which drops the bytes that it has not sent yet. So this
     * method lingers: it ends the sending side, and reads until the peer has seen that end and closed too.
     */
    @Override
    public void close() {
        sockets.close();
        for (PeerConnection connection : connections) {
            if (connection.writer().pending() == 0) {
                connection.writer().add(0, 0, 0, Outbox.NO_SIGNAL, PutFrame.CLOSE_MARKER);
            }
        }
        long deadline = System.nanoTime() + request.connectTimeout().toNanos();
        ByteBuffer discarded = ByteBuffer.allocate(1 << 16);
        boolean lingering = !abandoned;
        while (lingering && System.nanoTime() - deadline < 0) {
            lingering = false;
            for (PeerConnection connection : connections) {
                lingering |= linger(connection, discarded);
            }
            if (lingering) {
                LockSupport.parkNanos(LINGER_POLL_NANOS);
            }
        }
        Arrays.stream(connections).forEach(TcpTransport::closeQuietly);
    }

    /** Returns whether the peer has yet to close its end. */
    private static boolean linger(PeerConnection connection, ByteBuffer discarded) {
        SocketChannel socket = connection.socket();
        try {
            if (socket.isOpen()) {
                connection.writer().write(socket);
                if (connection.writer().pending() == 0) {
                    socket.shutdownOutput();
                }
                if (socket.read(discarded.clear()) >= 0) {
                    return true;
                }
            }
        } catch (IOException e) {
            // The peer has gone, so it needs nothing more.
        }
        closeQuietly(connection);
        return false;
    }

    private static void closeQuietly(PeerConnection connection) {
        try {
            connection.socket().close();
        } catch (IOException e) {
            // The operating system releases the descriptor even so.
        }
    }
}
