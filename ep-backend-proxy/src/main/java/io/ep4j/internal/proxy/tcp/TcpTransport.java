package io.ep4j.internal.proxy.tcp;

import io.ep4j.internal.proxy.wire.Mesh;
import io.ep4j.internal.proxy.wire.Sockets;
import io.ep4j.internal.proxy.wire.StagingView;
import io.ep4j.spi.Transport;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.locks.LockSupport;

/**
 * Polls a non-blocking connection to each peer. There is no selector: every peer sends in every call, so one would save
 * few reads, and the JDK's allocates for each event.
 */
final class TcpTransport implements Transport {
    private static final long LINGER_POLL_NANOS = 200_000;

    private record PeerConnection(int peer, SocketChannel channel, PutFrameWriter writer, PutFrameReader reader) {}

    private final Request request;
    private final Mesh mesh;
    private final StagingView stagingView;
    private final PeerConnection[] linkOfRank;
    private PeerConnection[] links = {};
    private volatile boolean abandoned;

    TcpTransport(Request request) {
        this.request = request;
        stagingView = new StagingView(request.staging());
        linkOfRank = new PeerConnection[request.plan().ranks()];
        mesh = new Mesh(request.rank(), request.peers(), request.plan(), request.config());
    }

    @Override
    public byte[] address() {
        return mesh.address();
    }

    @Override
    public void connect(List<byte[]> addresses) {
        mesh.connect(addresses, request.connectTimeout(), request.faults())
                .forEach((peer, channel) -> linkOfRank[peer] = new PeerConnection(
                        peer,
                        channel,
                        new PutFrameWriter(stagingView, request.queueDepth()),
                        new PutFrameReader(stagingView)));
        links = Arrays.stream(linkOfRank).filter(Objects::nonNull).toArray(PeerConnection[]::new);
    }

    @Override
    public void put(int peer, long source, long destination, long bytes, long signalOffset, long signalValue) {
        linkOfRank[peer].writer().add(source, destination, bytes, signalOffset, signalValue);
    }

    @Override
    public int pending(int peer) {
        return linkOfRank[peer].writer().pending();
    }

    @Override
    public boolean progress() {
        boolean worked = false;
        for (PeerConnection peerConnection : links) {
            if (peerConnection.channel().isOpen()) {
                try {
                    worked |= peerConnection.writer().write(peerConnection.channel());
                    worked |= peerConnection.reader().read(peerConnection.channel());
                } catch (IOException e) {
                    // Closing also answers a peer that lingers in close().
                    Sockets.closeQuietly(peerConnection.channel());
                    request.faults().linkLost(peerConnection.peer(), e.getMessage() + "; see both ranks' logs", e);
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
     * Closing a socket that still receives resets it, and drops what it has yet to send. So this ends the sending side,
     * and reads until the peer's proxy, having seen that end, closes too.
     */
    @Override
    public void close() {
        mesh.close();
        long deadline = System.nanoTime() + request.connectTimeout().toNanos();
        ByteBuffer discarded = ByteBuffer.allocate(1 << 16);
        boolean lingering = !abandoned;
        while (lingering && System.nanoTime() - deadline < 0) {
            lingering = false;
            for (PeerConnection peerConnection : links) {
                lingering |= linger(peerConnection.channel(), discarded);
            }
            if (lingering) {
                LockSupport.parkNanos(LINGER_POLL_NANOS);
            }
        }
        for (PeerConnection peerConnection : links) {
            Sockets.closeQuietly(peerConnection.channel());
        }
    }

    private static boolean linger(SocketChannel channel, ByteBuffer discarded) {
        try {
            if (channel.isOpen() && channel.shutdownOutput().read(discarded.clear()) >= 0) {
                return true;
            }
        } catch (IOException e) {
            // The peer has gone, and waits for nothing.
        }
        Sockets.closeQuietly(channel);
        return false;
    }
}
