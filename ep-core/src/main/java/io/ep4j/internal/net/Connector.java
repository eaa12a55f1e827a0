package io.ep4j.internal.net;

import io.ep4j.internal.text.Format;
import java.io.IOException;
import java.net.ConnectException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.time.Duration;
import jdk.net.ExtendedSocketOptions;

/** Opens an authenticated TCP connection to a {@link Listener}. */
public final class Connector {
    /** Each phase gets at least this long even after the deadline, because this process may have caused the delay. */
    private static final long MIN_TIMEOUT_MILLIS = 100;

    private static final int KEEPALIVE_IDLE_SECONDS = 5;
    private static final int KEEPALIVE_INTERVAL_SECONDS = 2;
    private static final int KEEPALIVE_PROBES = 5;

    private Connector() {}

    /** The TCP connection was neither accepted nor refused: there is no route, or the host did not answer in time. */
    public static final class UnreachableException extends IOException {
        UnreachableException(IOException cause) {
            super(Format.messageOf(cause), cause);
        }
    }

    /**
     * Connects a new socket and runs the {@link Handshake}. The caller makes the socket, so that another thread can
     * cancel the attempt by closing it. The socket is closed on failure, and the exception's type tells why.
     *
     * @param connectTimeout the limit for the TCP connection alone
     * @param totalTimeout the limit for the TCP connection and the handshake together; what is left of it becomes the
     *     socket's read timeout
     * @throws ConnectException if the host refused the connection, because nothing listens on the port
     * @throws UnreachableException if the host could not be reached
     * @throws java.net.SocketTimeoutException if the connection was accepted but the listener stayed silent, which is
     *     what the kernel of a stopped process does
     * @throws Handshake.RejectedException if the listener has another secret or purpose
     * @throws java.net.ProtocolException if the listener is not this version of ep4j
     * @throws IOException of any other type if the connection broke during the handshake
     */
    public static void connect(
            Socket socket,
            InetSocketAddress address,
            String secret,
            String purpose,
            Duration connectTimeout,
            Duration totalTimeout)
            throws IOException {
        long deadline = System.nanoTime() + totalTimeout.toNanos();
        try {
            connectTcp(socket, address, connectTimeout);
            Handshake.connect(socket, secret, purpose, Duration.ofMillis(millisUntil(deadline)));
            socket.setSoTimeout(millisUntil(deadline));
        } catch (IOException e) {
            SocketSet.closeQuietly(socket);
            throw e;
        }
    }

    /** Returns whether the host promptly refuses a TCP connection, which means that nothing listens on the port. */
    public static boolean isRefused(InetSocketAddress address) {
        try (Socket socket = new Socket()) {
            connectTcp(socket, address, Duration.ZERO);
            return false;
        } catch (IOException e) {
            return e instanceof ConnectException;
        }
    }

    private static void connectTcp(Socket socket, InetSocketAddress address, Duration timeout) throws IOException {
        try {
            socket.setTcpNoDelay(true);
            socket.setKeepAlive(true);
            socket.connect(address, millisUntil(System.nanoTime() + timeout.toNanos()));
        } catch (IOException e) {
            throw e instanceof ConnectException ? e : new UnreachableException(e);
        }
        // If the target is a free port of this host, the kernel may choose that same port as the source. TCP then
        // connects the socket to itself.
        if (socket.getLocalPort() == socket.getPort()
                && socket.getLocalAddress().equals(socket.getInetAddress())) {
            throw new ConnectException("Connection refused");
        }
    }

    /** Shortens the keep-alive of a connected or accepted socket, so that it notices a dead host in about 15 s. */
    public static void useShortKeepAlive(Socket socket) throws IOException {
        socket.setOption(ExtendedSocketOptions.TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
        socket.setOption(ExtendedSocketOptions.TCP_KEEPINTERVAL, KEEPALIVE_INTERVAL_SECONDS);
        socket.setOption(ExtendedSocketOptions.TCP_KEEPCOUNT, KEEPALIVE_PROBES);
    }

    /** Returns the time left until a {@link System#nanoTime} deadline as a socket timeout, which is never 0. */
    static int millisUntil(long deadline) {
        long millis = Duration.ofNanos(deadline - System.nanoTime()).toMillis();
        return (int) Math.max(MIN_TIMEOUT_MILLIS, Math.min(Integer.MAX_VALUE, millis));
    }
}
