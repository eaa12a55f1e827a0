package io.ep4j.internal.rendezvous;

import com.typesafe.config.Config;
import io.ep4j.BadConfigException;
import io.ep4j.SetupException;
import io.ep4j.internal.launch.JobInfo;
import io.ep4j.internal.net.Frames;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Rendezvous;
import java.io.BufferedInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The rendezvous of a job's processes, through a {@link RendezvousServer} in the group's first rank. A group that the job's rank 0
 * does not lead meets at that rank's hub, and then moves to its own, so that it does not depend on an outsider.
 */
public final class TcpRendezvous implements Rendezvous {
    /** The hub keeps the time and names who is late; a rank waits this much longer, in case the hub itself is stuck. */
    private static final Duration SLACK = Duration.ofSeconds(10);

    /** A write of up to this size fits the socket's buffer, so it cannot block. */
    private static final int BUFFERED_BYTES = 8 << 10;

    private final Socket socket;
    private final InputStream in;
    private final JoinRequest joinRequest;
    private @Nullable RendezvousServer rendezvousServer;
    private volatile @Nullable String failure;

    /** Says hello on a socket that has passed the handshake, and waits until the group has formed. */
    TcpRendezvous(Socket socket, JoinRequest joinRequest) throws IOException {
        this.socket = socket;
        this.joinRequest = joinRequest;
        in = new BufferedInputStream(socket.getInputStream());
        socket.setSoTimeout((int) Math.min(Integer.MAX_VALUE, joinRequest.timeoutMillis() + SLACK.toMillis()));
        exchange(RecordCodec.encode(joinRequest), 0);
    }

    /**
     * Waits until all of a group's ranks have come.
     *
     * @param members the job's ranks that form the group; empty for all
     * @param hostName this host's name, for messages
     * @param config the config below {@code ep4j}
     */
    public static TcpRendezvous join(
            JobInfo jobInfo, String group, List<Integer> members, String hostName, Config config) {
        if (!members.isEmpty()
                && (!members.contains(jobInfo.rank()) || members.stream().anyMatch(r -> r >= jobInfo.ranks()))) {
            throw new BadConfigException(
                    "rank " + jobInfo.rank() + " of " + jobInfo.ranks() + " opened a group of the ranks " + members
                            + "; members must be ranks of the job, and only they open the group");
        }
        boolean all = members.equals(IntStream.range(0, jobInfo.ranks()).boxed().toList());
        JoinRequest joinRequest = new JoinRequest(
                group,
                config.getInt("rendezvous.generation"),
                all ? List.of() : members,
                jobInfo.rank(),
                jobInfo.ranks(),
                hostName + " pid " + ProcessHandle.current().pid(),
                Math.max(1, config.getDuration("rendezvous.timeout").toMillis()));
        RendezvousConnector rendezvousConnector = new RendezvousConnector(jobInfo, joinRequest);
        TcpRendezvous met = rendezvousConnector.meetAtCoordinator();
        if (joinRequest.members().isEmpty() || joinRequest.members().get(0) == 0) {
            return met;
        }
        try (met) {
            return met.moveToLeader(rendezvousConnector, config.getInt("rendezvous.group-port"));
        }
    }

    private TcpRendezvous moveToLeader(RendezvousConnector rendezvousConnector, int port) {
        RendezvousServer[] own = new RendezvousServer[1];
        try {
            List<byte[]> replies = agree("listen for its group", () -> {
                // The coordinator's host may know itself as loopback; the others know it by the address they dialled.
                InetAddress local = localAddress();
                if (rank() == 0) {
                    own[0] = rendezvousConnector.listen(rendezvousConnector.bindsLoopback() ? local : null, port);
                }
                String address = local.isLoopbackAddress() ? "" : local.getHostAddress();
                return (rank() == 0 ? own[0].port() + " " + address : "").getBytes(StandardCharsets.UTF_8);
            });
            String[] leader = new String(replies.get(0), StandardCharsets.UTF_8).split(" ", -1);
            String host = leader[1].isEmpty() ? serverAddress().getHostAddress() : leader[1];
            return rendezvousConnector
                    .dial(host, Integer.parseInt(leader[0]), "")
                    .owning(own[0]);
        } catch (RuntimeException e) {
            if (own[0] != null) {
                own[0].release();
            }
            throw e;
        }
    }

    TcpRendezvous owning(@Nullable RendezvousServer owned) {
        rendezvousServer = owned;
        return this;
    }

    /** Returns this rank's address on the route to the hub. */
    public InetAddress localAddress() {
        return socket.getLocalAddress();
    }

    /** Returns the hub's address as this rank reached it. */
    public InetAddress serverAddress() {
        return ((InetSocketAddress) socket.getRemoteSocketAddress()).getAddress();
    }

    @Override
    public int rank() {
        return joinRequest.groupRank();
    }

    @Override
    public int ranks() {
        return joinRequest.groupRanks();
    }

    @Override
    public List<byte[]> allGather(byte[] mine) {
        if (mine.length > Frames.MAX_PART_BYTES) {
            throw new SetupException("rank " + rank() + " brought " + Format.bytes(mine.length)
                    + " to the rendezvous, which takes " + Format.bytes(Frames.MAX_PART_BYTES) + " a rank");
        }
        if (failure != null) {
            throw new SetupException(failure);
        }
        try {
            return exchange(mine, ranks());
        } catch (IOException e) {
            failure = e instanceof SocketTimeoutException
                    ? "rank 0 stopped answering during set-up; check that its process and its network are alive"
                    : AllGatherState.left(0);
            throw new SetupException(failure, e);
        }
    }

    private List<byte[]> exchange(byte[] request, int parts) throws IOException {
        CompletableFuture<Boolean> written = new CompletableFuture<>();
        if (request.length > BUFFERED_BYTES) {
            closeUnless(written);
        }
        try {
            Frames.write(socket.getOutputStream(), request);
        } finally {
            written.complete(true);
        }
        return Frames.unpack(Frames.read(in, Frames.MAX_REPLY_BYTES), parts);
    }

    @SuppressWarnings("FutureReturnValueIgnored") // Closing the socket is all that the future does.
    private void closeUnless(CompletableFuture<Boolean> written) throws IOException {
        written.orTimeout(socket.getSoTimeout(), TimeUnit.MILLISECONDS).exceptionally(late -> {
            RendezvousServer.closeQuietly(socket);
            return false;
        });
    }

    @Override
    public synchronized void close() {
        failure = AllGatherState.left(rank());
        RendezvousServer.closeQuietly(socket);
        RendezvousServer owned = rendezvousServer;
        rendezvousServer = null;
        if (owned != null) {
            owned.release();
        }
    }
}
