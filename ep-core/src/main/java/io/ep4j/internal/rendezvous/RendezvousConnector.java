package io.ep4j.internal.rendezvous;

import io.ep4j.SetupException;
import io.ep4j.internal.launch.JobInfo;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.text.Format;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ProtocolException;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.net.UnknownHostException;
import java.time.Duration;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Gets one rank to a hub, retrying a coordinator or a DNS name that is late. */
final class RendezvousConnector {
    private static final Logger LOG = LoggerFactory.getLogger(RendezvousConnector.class);
    private static final Pattern LOOPBACK = Pattern.compile("localhost|127(\\.\\d+){3}|::1|(0:){7}1");
    private static final long CONNECT_MILLIS = 5000;
    private static final Duration WARN_AFTER = Duration.ofSeconds(15);

    private final JobInfo jobInfo;
    private final JoinRequest joinRequest;
    private final String purpose;

    RendezvousConnector(JobInfo jobInfo, JoinRequest joinRequest) {
        this.jobInfo = jobInfo;
        this.joinRequest = joinRequest;
        purpose = purpose(jobInfo.id());
    }

    static String purpose(String jobId) {
        return "rendezvous " + jobId;
    }

    /** Returns whether the job is confined to this machine. A name is no proof: hosts often map theirs to loopback. */
    boolean bindsLoopback() {
        return LOOPBACK.matcher(jobInfo.host()).matches();
    }

    TcpRendezvous meetAtCoordinator() {
        if (jobInfo.rank() != 0) {
            return dial(jobInfo.host(), jobInfo.port(), "");
        }
        RendezvousServer rendezvousServer;
        try {
            InetAddress address = bindsLoopback() ? InetAddress.getByName(jobInfo.host()) : null;
            rendezvousServer = listen(address, jobInfo.port());
            if (!joinRequest.members().isEmpty()) {
                // Never released: ranks outside this group may come to form theirs after it has closed.
                listen(address, jobInfo.port());
            }
        } catch (UnknownHostException e) {
            throw new SetupException("rank 0 cannot resolve " + jobInfo.host() + "; set coordinator to an address", e);
        } catch (SetupException e) {
            // If another process that claims rank 0 holds the port, its hub will tell everyone so.
            return dial(jobInfo.host(), jobInfo.port(), Format.messageOf(e));
        }
        try {
            return dial(jobInfo.host(), jobInfo.port(), "").owning(rendezvousServer);
        } catch (RuntimeException e) {
            rendezvousServer.release();
            throw e;
        }
    }

    /** Starts a hub on one address, or on all. */
    RendezvousServer listen(@Nullable InetAddress address, int port) {
        try {
            return RendezvousServer.acquire(new InetSocketAddress(address, port), jobInfo.secret(), purpose);
        } catch (IOException e) {
            throw new SetupException(
                    "rank " + jobInfo.rank() + " cannot listen on port " + port + " (" + Format.messageOf(e) + "); set "
                            + (port == jobInfo.port()
                                    ? "rendezvous.port, or the port in coordinator,"
                                    : "rendezvous.group-port")
                            + " to a free one",
                    e);
        }
    }

    /**
     * Joins the group at a hub.
     *
     * @param otherwise the error to give at once if no hub of this job is there; empty to keep trying
     */
    TcpRendezvous dial(String host, int port, String otherwise) {
        String who = "rank " + jobInfo.rank();
        String where = "the coordinator at " + (host.contains(":") ? "[" + host + "]" : host) + ":" + port;
        Duration timeout = Duration.ofMillis(joinRequest.timeoutMillis());
        long start = System.nanoTime();
        boolean warned = false;
        for (long pause = 5; ; pause = Math.min(2 * pause, 250)) {
            long leftMillis = timeout.minusNanos(System.nanoTime() - start).toMillis();
            try {
                return attempt(host, port, Math.max(100, leftMillis), otherwise.isEmpty());
            } catch (IOException e) {
                String cause = e instanceof UnknownHostException ? "its name does not resolve" : Format.messageOf(e);
                Duration spent = Duration.ofNanos(System.nanoTime() - start);
                if (!otherwise.isEmpty()) {
                    throw new SetupException(otherwise, e);
                } else if (e instanceof Handshake.RejectedException) {
                    throw new SetupException(
                            who + " was refused by " + where + ": " + cause + "; give all ranks the same secret, and"
                                    + " each job its own rendezvous.port",
                            e);
                } else if (e instanceof ProtocolException) {
                    throw new SetupException(who + " cannot use " + where + ": " + cause + "; set another port", e);
                } else if (spent.compareTo(timeout) >= 0) {
                    throw new SetupException(
                            "rank "
                                    + (port == jobInfo.port()
                                            ? 0
                                            : joinRequest.members().get(0)) + " is missing: " + where
                                    + " did not answer within " + Format.duration(timeout) + " (" + cause
                                    + "); check that it runs there and opens a group, and that no firewall blocks the"
                                    + " port, or raise rendezvous.timeout",
                            e);
                } else if (!warned && spent.compareTo(WARN_AFTER) > 0) {
                    warned = true;
                    LOG.warn("{} is still waiting for {} ({})", who, where, cause);
                }
            }
            try {
                Thread.sleep(pause);
            } catch (InterruptedException e) {
                Thread.currentThread().interrupt();
                throw new SetupException(who + " was interrupted while it waited for " + where, e);
            }
        }
    }

    private TcpRendezvous attempt(String host, int port, long leftMillis, boolean patient) throws IOException {
        IOException last = new UnknownHostException(host);
        for (InetAddress address : InetAddress.getAllByName(host)) {
            Socket socket = new Socket();
            try {
                socket.setTcpNoDelay(true);
                socket.setKeepAlive(true);
                socket.connect(new InetSocketAddress(address, port), (int) Math.min(leftMillis, CONNECT_MILLIS));
                if (socket.getLocalSocketAddress().equals(socket.getRemoteSocketAddress())) {
                    // Dialling a free port of this host can end in a socket connected to itself.
                    throw new SocketTimeoutException("Connection refused");
                }
                long limit = Math.min(leftMillis, patient ? RendezvousServer.HANDSHAKE.toMillis() : CONNECT_MILLIS);
                Handshake.connect(socket, jobInfo.secret(), purpose, Duration.ofMillis(Math.max(limit, 1000)));
                return new TcpRendezvous(socket, joinRequest);
            } catch (Handshake.RejectedException | RuntimeException e) {
                socket.close();
                throw e;
            } catch (IOException e) {
                socket.close();
                last = e;
            }
        }
        throw last;
    }
}
