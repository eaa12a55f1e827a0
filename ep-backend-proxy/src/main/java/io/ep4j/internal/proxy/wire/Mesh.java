package io.ep4j.internal.proxy.wire;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.ListenPorts;
import io.ep4j.spi.NetworkBackend.FaultListener;
import io.ep4j.topology.Plan;
import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Makes one TCP connection between a rank and each of its peers; the lower rank calls. A caller must prove that it knows
 * the job's secret and a token of this listener's, which only the rendezvous gives out. Each caller is challenged on a
 * thread of its own, so a silent one delays nobody, and the listener closes once the peers are in.
 */
public final class Mesh implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(Mesh.class);

    /** How many unproven callers, beyond the peers, may wait at once. One more drops the oldest. */
    private static final int STRANGERS = 64;

    private final int rank;
    private final List<Integer> peers;
    private final Plan plan;
    private final String secret;
    private final String token = Handshake.newSecret();
    private final ServerSocketChannel listener;

    private final Set<SocketChannel> unproven = new LinkedHashSet<>();
    private final Map<Integer, SocketChannel> joined = new TreeMap<>();
    private final Map<Integer, IOException> failed = new HashMap<>();
    private boolean closed;

    /** Starts to listen at this rank's address. */
    public Mesh(int rank, List<Integer> peers, Plan plan, Config config) {
        this.rank = rank;
        this.peers = peers;
        this.plan = plan;
        secret = config.getString("secret");
        listener = ListenPorts.listen(plan.sites().get(rank).address(), config.getIntList("network.ports"));
    }

    /** Returns the listener's port, as a big-endian int, and its token. */
    public byte[] address() {
        byte[] text = token.getBytes(StandardCharsets.US_ASCII);
        return ByteBuffer.allocate(Integer.BYTES + text.length)
                .putInt(listener.socket().getLocalPort())
                .put(text)
                .array();
    }

    /**
     * Connects, while the peers do the same, and stops listening.
     *
     * @param addresses each rank's {@link #address}
     * @param faults hears, on this thread, of each peer that was not reached
     * @return the non-blocking connections by peer, which the caller owns
     */
    public Map<Integer, SocketChannel> connect(List<byte[]> addresses, Duration timeout, FaultListener faults) {
        long deadline = System.nanoTime() + timeout.toNanos();
        spawn(() -> acceptAll(timeout));
        peers.stream()
                .filter(peer -> peer > rank)
                .forEach(peer -> spawn(() -> call(peer, addresses.get(peer), timeout)));
        Map<Integer, SocketChannel> connections = awaitPeers(deadline);
        for (int peer : peers) {
            if (!connections.containsKey(peer)) {
                IOException error = failed.get(peer);
                String cause = error != null
                        ? error.getMessage()
                        : "no connection within " + timeout.toMillis() + " ms (proxy.connect-timeout)";
                faults.linkLost(
                        peer,
                        cause + "; let TCP through between the two, or choose their addresses with network.interface",
                        error);
            }
        }
        return connections;
    }

    private synchronized Map<Integer, SocketChannel> awaitPeers(long deadline) {
        try {
            while (joined.size() + failed.size() < peers.size() && System.nanoTime() - deadline < 0) {
                TimeUnit.NANOSECONDS.timedWait(this, deadline - System.nanoTime());
            }
            Map<Integer, SocketChannel> connections = new TreeMap<>(joined);
            joined.clear();
            return connections;
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new SetupException("interrupted while connecting", e);
        } finally {
            close();
        }
    }

    private void call(int peer, byte[] address, Duration timeout) {
        SocketChannel channel = null;
        int port =
                address.length < Integer.BYTES ? -1 : ByteBuffer.wrap(address).getInt();
        try {
            InetSocketAddress target =
                    new InetSocketAddress(plan.sites().get(peer).address(), port);
            String theirs =
                    new String(address, Integer.BYTES, address.length - Integer.BYTES, StandardCharsets.US_ASCII);
            channel = SocketChannel.open();
            Socket socket = channel.socket();
            socket.connect(target, (int) Math.min(timeout.toMillis(), Integer.MAX_VALUE));
            Handshake.connect(socket, secret, purpose(theirs), timeout);
            channel.write(ByteBuffer.allocate(Integer.BYTES).putInt(0, rank));
            join(peer, channel);
        } catch (IOException | IllegalArgumentException e) {
            Sockets.closeQuietly(channel);
            fail(peer, new IOException("rank " + rank + " called port " + port + ": " + e.getMessage(), e));
        }
    }

    private void acceptAll(Duration timeout) {
        try {
            while (listener.isOpen()) {
                SocketChannel channel = listener.accept();
                admitUnproven(channel);
                spawn(() -> challenge(channel, timeout));
            }
        } catch (IOException e) {
            IOException cause = new IOException("rank " + rank + " cannot accept connections: " + e.getMessage(), e);
            peers.stream().filter(peer -> peer < rank).forEach(peer -> fail(peer, cause));
        }
    }

    private synchronized void admitUnproven(SocketChannel channel) {
        unproven.add(channel);
        if (closed || unproven.size() > peers.size() + STRANGERS) {
            drop(unproven.iterator().next());
        }
    }

    private void challenge(SocketChannel channel, Duration timeout) {
        try {
            Socket socket = channel.socket();
            Handshake.accept(socket, secret, purpose(token), timeout);
            // No timeout is needed: close() ends this read.
            int peer = new DataInputStream(socket.getInputStream()).readInt();
            if (peer > rank || !peers.contains(peer)) {
                throw new IOException("it claims to be rank " + peer + ", which has no call to make here");
            }
            join(peer, channel);
        } catch (IOException e) {
            LOG.debug("Rank {} turned a caller away: {}", rank, e.toString());
            drop(channel);
        }
    }

    private synchronized void join(int peer, SocketChannel channel) throws IOException {
        if (closed || joined.containsKey(peer) || failed.containsKey(peer)) {
            throw new IOException("rank " + peer + " came too late, or twice");
        }
        Sockets.tune(channel);
        unproven.remove(channel);
        joined.put(peer, channel);
        notifyAll();
    }

    private synchronized void fail(int peer, IOException cause) {
        if (!closed && !joined.containsKey(peer)) {
            failed.putIfAbsent(peer, cause);
            notifyAll();
        }
    }

    private synchronized void drop(SocketChannel channel) {
        unproven.remove(channel);
        Sockets.closeQuietly(channel);
    }

    private static String purpose(String token) {
        return "proxy " + token;
    }

    private void spawn(Runnable work) {
        Thread thread = new Thread(work, "ep4j-connect-" + rank);
        thread.setDaemon(true);
        thread.start();
    }

    /** Closes the listener, and every connection that {@link #connect} has not handed over. */
    @Override
    public synchronized void close() {
        closed = true;
        Sockets.closeQuietly(listener);
        List.copyOf(unproven).forEach(this::drop);
        joined.values().forEach(Sockets::closeQuietly);
    }
}
