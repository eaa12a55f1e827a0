package io.ep4j.internal.net;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.concurrent.Threads;
import io.ep4j.spi.NetworkBackend.FaultListener;
import io.ep4j.spi.PeerSockets;
import io.ep4j.topology.Plan;
import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;

/**
 * Implements {@link PeerSockets}. Of each pair, the lower rank connects to the higher rank, passes the handshake, and
 * sends its rank number.
 *
 * <p>The handshake's purpose contains a random token that only the rendezvous distributes. So even in a job without a
 * secret, a process outside the group cannot connect.
 */
public final class PeerMesh implements PeerSockets {
    /** What {@link #address} encodes. */
    record Address(int port, String token) {
        String purpose() {
            return "peers " + token;
        }
    }

    private final int rank;
    private final List<Integer> peers;
    private final Plan plan;
    private final String secret;
    private final Listener listener;
    private final Address address;

    /** The outgoing connections that are still being made. */
    private final SocketSet connecting = new SocketSet();

    private final Map<Integer, SocketChannel> connected = new TreeMap<>();
    private final Map<Integer, IOException> failures = new HashMap<>();

    /** Set once {@link #connect} has stopped waiting. The two maps do not change after that. */
    private boolean finished;

    /** Binds a port at this rank's address. */
    public PeerMesh(int rank, List<Integer> peers, Plan plan, Config config) {
        this.rank = rank;
        this.peers = List.copyOf(peers);
        this.plan = plan;
        secret = config.getString("secret");
        listener = Listener.bind(plan.sites().get(rank).address(), config.getIntList("network.ports"), peers.size());
        address = new Address(listener.port(), Handshake.newSecret());
    }

    @Override
    public byte[] address() {
        return RecordCodec.encode(address);
    }

    @Override
    public Map<Integer, SocketChannel> connect(List<byte[]> addresses, Duration timeout, FaultListener faults) {
        try {
            listener.start(secret, address.purpose(), timeout, this::accept);
            for (int peer : peers) {
                if (peer > rank) {
                    Threads.perTask("connect-" + rank).execute(() -> connectTo(peer, addresses.get(peer), timeout));
                }
            }
            awaitPeers(timeout);
        } finally {
            close();
        }
        for (int peer : peers) {
            if (!connected.containsKey(peer)) {
                IOException error = failures.get(peer);
                String cause = error != null
                        ? error.getMessage()
                        : "no connection within " + timeout.toMillis() + " ms" + listener.hints();
                faults.linkLost(
                        peer,
                        cause + "; allow TCP between the two ranks, or choose their addresses with network.interface",
                        error);
            }
        }
        return connected;
    }

    private synchronized void awaitPeers(Duration timeout) {
        long deadline = System.nanoTime() + timeout.toNanos();
        try {
            while (connected.size() + failures.size() < peers.size() && System.nanoTime() - deadline < 0) {
                TimeUnit.NANOSECONDS.timedWait(this, deadline - System.nanoTime());
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            connected.values().forEach(SocketSet::closeQuietly);
            throw new SetupException("rank " + rank + " was interrupted while it connected to its peers", e);
        } finally {
            finished = true;
        }
    }

    private void connectTo(int peer, byte[] encodedAddress, Duration timeout) {
        String target = "rank " + peer;
        SocketChannel channel = null;
        try {
            Address theirs = RecordCodec.decode(encodedAddress, Address.class);
            target = "port " + theirs.port();
            channel = SocketChannel.open();
            connecting.add(channel.socket());
            InetSocketAddress remote =
                    new InetSocketAddress(plan.sites().get(peer).address(), theirs.port());
            Connector.connect(channel.socket(), remote, secret, theirs.purpose(), timeout, timeout);
            channel.write(ByteBuffer.allocate(Integer.BYTES).putInt(0, rank));
            addConnection(peer, channel.socket());
        } catch (IOException | SetupException | IllegalArgumentException e) {
            SocketSet.closeQuietly(channel);
            addFailure(
                    peer, new IOException("rank " + rank + " cannot connect to " + target + ": " + e.getMessage(), e));
        }
    }

    private void accept(Socket socket) throws IOException {
        int peer = new DataInputStream(socket.getInputStream()).readInt();
        if (peer > rank || !peers.contains(peer)) {
            throw new ProtocolException("the client claims to be rank " + peer + ", which should not connect here");
        }
        addConnection(peer, socket);
    }

    private synchronized void addConnection(int peer, Socket socket) throws IOException {
        Connector.useShortKeepAlive(socket);
        socket.getChannel().configureBlocking(false);
        // The last condition takes the socket from its previous owner, which would otherwise close it.
        if (finished || connected.containsKey(peer) || !(listener.detach(socket) || connecting.remove(socket))) {
            throw new IOException("rank " + peer + " connected too late, or twice");
        }
        connected.put(peer, socket.getChannel());
        notifyAll();
    }

    private synchronized void addFailure(int peer, IOException cause) {
        if (!finished) {
            failures.put(peer, cause);
            notifyAll();
        }
    }

    @Override
    public void close() {
        listener.close();
        connecting.close();
    }
}
