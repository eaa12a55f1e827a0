package io.ep4j.internal.net;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.ep4j.SetupException;
import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** The listener and the connector on loopback: who gets in, and how each failure shows. */
@Timeout(60)
class ListenerTest {
    private static final String LOOPBACK = "127.0.0.1";
    private static final Duration LONG = Duration.ofSeconds(20);
    private static final Duration SHORT = Duration.ofMillis(200);

    /** The magic string and a nonce. */
    private static final int CHALLENGE_BYTES = 40;

    private final Listener listener = Listener.bind(LOOPBACK, List.of(), 1);
    private final int port = listener.port();
    private final SocketSet clients = new SocketSet();

    @AfterEach
    void close() {
        clients.close();
        listener.close();
    }

    private void startEcho(Duration handshakeTimeout) {
        listener.start(
                "secret",
                "test",
                handshakeTimeout,
                socket -> socket.getInputStream().transferTo(socket.getOutputStream()));
    }

    private Socket connect(int toPort, String secret, String purpose, Duration timeout) throws IOException {
        Socket socket = new Socket();
        clients.add(socket);
        Connector.connect(socket, new InetSocketAddress(LOOPBACK, toPort), secret, purpose, timeout, timeout);
        return socket;
    }

    private Socket connectSilently(int toPort) throws IOException {
        Socket socket = new Socket(LOOPBACK, toPort);
        clients.add(socket);
        socket.setSoTimeout(10_000);
        return socket;
    }

    private static void assertEchoes(Socket socket) throws IOException {
        socket.getOutputStream().write(7);
        assertThat(socket.getInputStream().read()).isEqualTo(7);
    }

    @Test
    void onlyTheRightSecretAndPurposeGetIn() throws IOException {
        startEcho(LONG);
        assertThatThrownBy(() -> connect(port, "guess", "test", LONG)).isInstanceOf(Handshake.RejectedException.class);
        assertThatThrownBy(() -> connect(port, "secret", "other", LONG))
                .isInstanceOf(Handshake.RejectedException.class);
        assertEchoes(connect(port, "secret", "test", LONG));
    }

    @Test
    void aFloodClosesTheOldestSilentConnectionAndNoAuthenticatedOne() throws IOException {
        startEcho(LONG);
        Socket authenticated = connect(port, "secret", "test", LONG);
        assertEchoes(authenticated);
        Socket oldest = connectSilently(port);
        for (int i = 0; i <= Listener.MAX_UNAUTHENTICATED; i++) {
            connectSilently(port);
        }
        assertThat(oldest.getInputStream().readAllBytes()).hasSizeLessThanOrEqualTo(CHALLENGE_BYTES);
        assertEchoes(authenticated);
        assertEchoes(connect(port, "secret", "test", LONG));
    }

    @Test
    void aSilentConnectionExpires() throws IOException {
        startEcho(SHORT);
        assertThat(connectSilently(port).getInputStream().readAllBytes()).hasSize(CHALLENGE_BYTES);
    }

    @Test
    void closingEndsTheConnectionsAndFreesThePort() throws IOException {
        startEcho(LONG);
        Socket socket = connect(port, "secret", "test", LONG);
        assertEchoes(socket);
        listener.close();
        assertThat(socket.getInputStream().read()).isEqualTo(-1);
        assertThatThrownBy(() -> connect(port, "secret", "test", LONG)).isInstanceOf(ConnectException.class);
        try (Listener next = Listener.bind(LOOPBACK, List.of(port), 1)) {
            assertThat(next.port()).isEqualTo(port);
        }
    }

    @Test
    void aRangeWithNoFreePortNamesTheKeys() {
        assertThatThrownBy(() -> Listener.bind(LOOPBACK, List.of(port, port), 1))
                .isInstanceOf(SetupException.class)
                .hasMessageContainingAll("cannot listen at " + LOOPBACK, "network.ports");
    }

    /** A listener that has not started is like a stopped process: the kernel accepts, and nothing answers. */
    @Test
    void anAcceptedButSilentConnectionTimesOut() {
        assertThatThrownBy(() -> connect(port, "secret", "test", SHORT)).isInstanceOf(SocketTimeoutException.class);
    }

    /** A listener whose backlog is full drops the client's packets, as a cut network does. */
    @Test
    void aConnectionThatIsNeverAcceptedIsUnreachable() throws IOException {
        try (ServerSocket full = new ServerSocket(0, 1, InetAddress.getByName(LOOPBACK))) {
            Throwable failure = null;
            for (int i = 0; i < 10 && !(failure instanceof Connector.UnreachableException); i++) {
                failure = catchThrowable(() -> connect(full.getLocalPort(), "secret", "test", SHORT));
            }
            assertThat(failure).isInstanceOf(Connector.UnreachableException.class);
        }
    }

    @Test
    void aSocketThatConnectsToItselfCountsAsRefused() throws IOException {
        try (Socket socket = new Socket()) {
            socket.bind(new InetSocketAddress(LOOPBACK, 0));
            InetSocketAddress itself = new InetSocketAddress(LOOPBACK, socket.getLocalPort());
            assertThatThrownBy(() -> Connector.connect(socket, itself, "secret", "test", LONG, LONG))
                    .isInstanceOf(ConnectException.class);
            assertThat(socket.isClosed()).isTrue();
        }
    }
}
