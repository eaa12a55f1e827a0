package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.SetupException;
import io.ep4j.internal.fault.ControlMessages.ShrinkProposal;
import io.ep4j.internal.net.Frames;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.rendezvous.ShrinkRendezvous;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Rendezvous;
import java.io.IOException;
import java.net.ConnectException;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The switchboard of processes. Each question takes a new connection, since how that fails is the answer: a dead process
 * refuses it, a stopped one's kernel accepts it in silence, and a cut network does neither.
 */
final class TcpControlPlane implements ControlPlane {
    static final int MAX_FRAME_BYTES = 4 << 20;

    private static final Logger LOG = LoggerFactory.getLogger(TcpControlPlane.class);
    private static final Duration LINE_PATIENCE = Duration.ofSeconds(10);
    private static final Duration TELL_PATIENCE = Duration.ofMillis(200);

    /** A connection that breaks is tried again: the process may be dying, or shedding callers. */
    private static final int TRIES = 4;

    /**
     * Where a group's ranks listen.
     *
     * @param token new for each group, so that no rank of another generation gets in
     * @param portRange the config's {@code network.ports}
     */
    record Directory(
            List<String> addresses, List<Integer> ports, String secret, String token, List<Integer> portRange) {
        String purpose(int rank) {
            return "faults " + token + " " + rank;
        }

        @Override
        public String toString() {
            return "a directory of " + Format.count(ports.size(), "rank");
        }
    }

    /** A caller's first frame: a question, or none to open a line. */
    @SuppressWarnings("ArrayRecordComponent") // It is only carried, never compared.
    record FirstFrame(int rank, byte[] question) {}

    private final int rank;
    private final Directory directory;
    private final Porter porter;
    private final Handler handler;
    private final Executor helpers;
    private final Map<Integer, Line> lines = new ConcurrentHashMap<>();

    TcpControlPlane(int rank, Directory directory, Porter porter, Handler handler, Executor helpers) {
        this.rank = rank;
        this.directory = directory;
        this.porter = porter;
        this.handler = handler;
        this.helpers = helpers;
    }

    @Override
    public void connect() {
        porter.start(directory.secret(), directory.purpose(rank), this::serve);
        CompletableFuture.allOf(neighbours().stream()
                        .filter(peer -> peer > rank)
                        .map(peer -> CompletableFuture.runAsync(() -> openLine(peer), helpers))
                        .toArray(CompletableFuture<?>[]::new))
                .join();
    }

    private List<Integer> neighbours() {
        return ControlPlane.neighbours(rank, directory.ports().size());
    }

    /** A group works without its lines, so a firewall costs only the quick and exact naming of faults. */
    private void openLine(int peer) {
        Socket socket = new Socket();
        try {
            long deadline = System.nanoTime() + LINE_PATIENCE.toNanos();
            dial(socket, peer, deadline);
            exchange(socket, peer, new byte[0], deadline);
            Line line = new Line(socket);
            lines.put(peer, line);
            helpers.execute(() -> listen(peer, line));
        } catch (IOException e) {
            porter.drop(socket);
            LOG.warn(
                    "rank {} cannot reach rank {} at {} ({}), so faults may be named late or wrongly, and shrink() may"
                            + " fail; let TCP through between them, and see network.ports",
                    rank,
                    peer,
                    where(peer),
                    Format.messageOf(e));
        }
    }

    private void serve(Socket socket) throws IOException {
        FirstFrame firstFrame =
                RecordCodec.decode(Frames.read(socket.getInputStream(), MAX_FRAME_BYTES), FirstFrame.class);
        if (firstFrame.question().length > 0) {
            Frames.write(socket.getOutputStream(), handler.onRequest(firstFrame.question()));
            return;
        }
        Line line = new Line(socket);
        synchronized (line) {
            if (!neighbours().contains(firstFrame.rank()) || lines.putIfAbsent(firstFrame.rank(), line) != null) {
                throw new ProtocolException("rank " + firstFrame.rank() + " has no line to open here");
            }
            Frames.write(socket.getOutputStream(), new byte[0]);
        }
        listen(firstFrame.rank(), line);
    }

    private void listen(int peer, Line line) {
        try {
            // A line may be quiet for any time; this read ends when either rank closes or dies.
            line.socket.setSoTimeout(0);
            while (true) {
                handler.onNotification(Frames.read(line.socket.getInputStream(), MAX_FRAME_BYTES));
            }
        } catch (IOException | SetupException e) {
            LOG.debug("rank {}'s line to rank {} ended: {}", rank, peer, e.toString());
        } finally {
            lines.remove(peer);
            porter.drop(line.socket);
        }
        handler.onDisconnect(peer);
    }

    @Override
    public byte[] request(int peer, byte[] question, Duration patience) throws NoReplyException {
        long deadline = System.nanoTime() + patience.toNanos();
        for (int tries = 1; ; tries++) {
            Socket socket = new Socket();
            try {
                dial(socket, peer, deadline);
                return exchange(socket, peer, question, deadline);
            } catch (ConnectException | Handshake.RejectedException | ProtocolException e) {
                throw gone(peer);
            } catch (IOException e) {
                if (!socket.isConnected()) {
                    throw new NoReplyException(
                            Fault.Kind.UNREACHABLE,
                            "cannot be reached at " + where(peer) + " (" + Format.messageOf(e) + ")");
                } else if (e instanceof SocketTimeoutException) {
                    throw new NoReplyException(
                            Fault.Kind.FROZEN,
                            "accepted a connection but gave no answer in " + Format.duration(patience));
                } else if (tries == TRIES) {
                    throw gone(peer);
                }
            } finally {
                porter.drop(socket);
            }
            ShortWaits.pause(Duration.ofMillis(10L * tries));
        }
    }

    private NoReplyException gone(int peer) {
        return new NoReplyException(Fault.Kind.DIED, "no longer listens at " + where(peer));
    }

    private void dial(Socket socket, int peer, long deadline) throws IOException {
        porter.keep(socket);
        socket.setTcpNoDelay(true);
        socket.connect(
                new InetSocketAddress(
                        directory.addresses().get(peer), directory.ports().get(peer)),
                millisUntil(deadline));
        if (socket.getLocalSocketAddress().equals(socket.getRemoteSocketAddress())) {
            throw new ConnectException("the port is free, and the socket has connected to itself");
        }
    }

    private byte[] exchange(Socket socket, int peer, byte[] question, long deadline) throws IOException {
        Handshake.connect(
                socket, directory.secret(), directory.purpose(peer), Duration.ofMillis(millisUntil(deadline)));
        Frames.write(socket.getOutputStream(), RecordCodec.encode(new FirstFrame(rank, question)));
        socket.setSoTimeout(millisUntil(deadline));
        return Frames.read(socket.getInputStream(), MAX_FRAME_BYTES);
    }

    /** Leaves each step a moment even past the deadline, since the delay may have been this rank's. */
    private static int millisUntil(long deadline) {
        return (int) Math.max(100, Math.min(Integer.MAX_VALUE, (deadline - System.nanoTime()) / 1_000_000));
    }

    private String where(int peer) {
        return directory.addresses().get(peer) + " port " + directory.ports().get(peer);
    }

    @Override
    public void notifyNeighbours(byte[] news) {
        ShortWaits.within(
                TELL_PATIENCE,
                CompletableFuture.allOf(
                        lines.values().stream().map(line -> line.send(news)).toArray(CompletableFuture<?>[]::new)));
    }

    @Override
    public ShrinkAttempt host(List<Integer> members, Duration timeout) {
        String token = Handshake.newSecret();
        ShrinkRendezvous shrinkRendezvous = ShrinkRendezvous.host(
                directory.addresses().get(rank),
                directory.portRange(),
                new ShrinkRendezvous.Member(directory.secret(), token, 0, members.size(), timeout));
        return new ShrinkAttempt(new ShrinkProposal(members, shrinkRendezvous.port(), token), shrinkRendezvous);
    }

    @Override
    public Rendezvous join(ShrinkProposal shrinkProposal, Duration timeout) {
        List<Integer> members = shrinkProposal.members();
        return ShrinkRendezvous.join(
                directory.addresses().get(members.get(0)),
                shrinkProposal.port(),
                new ShrinkRendezvous.Member(
                        directory.secret(), shrinkProposal.token(), members.indexOf(rank), members.size(), timeout));
    }

    @Override
    public void close() {
        porter.close();
    }

    /** A standing connection. Helpers write to it, in order, so a neighbour that does not read holds up no one. */
    private final class Line {
        final Socket socket;
        private CompletableFuture<Void> sent = CompletableFuture.completedFuture(null);

        Line(Socket socket) {
            this.socket = socket;
        }

        synchronized CompletableFuture<Void> send(byte[] news) {
            sent = sent.thenRunAsync(
                    () -> {
                        try {
                            Frames.write(socket.getOutputStream(), news);
                        } catch (IOException e) {
                            // The line's reader sees it end.
                        }
                    },
                    helpers);
            return sent;
        }
    }
}
