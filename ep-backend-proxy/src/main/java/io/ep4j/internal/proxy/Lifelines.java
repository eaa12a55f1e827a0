package io.ep4j.internal.proxy;

import io.ep4j.SetupException;
import io.ep4j.internal.proxy.wire.Sockets;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedSelectorException;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * An idle TCP connection to each peer, whatever carries the data. A rank that closes sends one byte on it; the kernel ends
 * it when a process dies, and keep-alives when a host does. So shared memory and RDMA, which are silent about a dead
 * peer, need no liveness protocol of their own.
 */
final class Lifelines implements AutoCloseable {
    private static final long JUDGE_EVERY_MILLIS = 100;

    private final Map<Integer, SocketChannel> lines;
    private final LinkStates links;
    private final Selector selector;
    private final ByteBuffer goodbye = ByteBuffer.allocate(1);

    /** Takes over non-blocking connections, by peer. */
    Lifelines(int rank, Map<Integer, SocketChannel> lines, LinkStates links) {
        this.lines = lines;
        this.links = links;
        selector = register(lines);
        Thread watcher = new Thread(this::watch, "ep4j-lifelines-" + rank);
        watcher.setDaemon(true);
        watcher.start();
    }

    private static Selector register(Map<Integer, SocketChannel> lines) {
        @Nullable Selector selector = null;
        try {
            selector = Selector.open();
            for (Map.Entry<Integer, SocketChannel> line : lines.entrySet()) {
                line.getValue().register(selector, SelectionKey.OP_READ, line.getKey());
            }
            return selector;
        } catch (IOException e) {
            Sockets.closeQuietly(selector);
            lines.values().forEach(Sockets::closeQuietly);
            throw new SetupException("cannot watch the peers: " + e.getMessage() + "; raise ulimit -n", e);
        }
    }

    private void watch() {
        try {
            while (selector.isOpen()) {
                selector.select(this::hear, JUDGE_EVERY_MILLIS);
                links.judgeSuspects();
            }
        } catch (ClosedSelectorException e) {
            // This rank is closing.
        } catch (IOException e) {
            links.failAll("this rank cannot watch its peers: " + e.getMessage(), e);
        }
    }

    private void hear(SelectionKey key) {
        int peer = (Integer) key.attachment();
        try {
            int read = ((SocketChannel) key.channel()).read(goodbye.clear());
            if (read == 0) {
                return;
            } else if (read > 0) {
                links.left(peer);
            } else {
                links.fail(peer, "rank " + peer + " ended without closing the group; see its log", null);
            }
        } catch (IOException e) {
            links.fail(peer, e.getMessage() + "; check that rank " + peer + " and its host are running", e);
        }
        key.cancel();
    }

    @Override
    public void close() {
        links.abandonAll();
        Sockets.closeQuietly(selector);
        for (SocketChannel line : lines.values()) {
            try (line) {
                line.write(ByteBuffer.allocate(1));
            } catch (IOException e) {
                // The peer has gone first.
            }
        }
    }
}
