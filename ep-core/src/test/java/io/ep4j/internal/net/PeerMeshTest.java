package io.ep4j.internal.net;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.typesafe.config.ConfigFactory;
import io.ep4j.topology.DataPath;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.io.IOException;
import java.net.ConnectException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import jdk.net.ExtendedSocketOptions;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Two ranks on loopback. Rank 0 connects, and rank 1 accepts. */
@Timeout(60)
class PeerMeshTest {
    private static final String LOOPBACK = "127.0.0.1";
    private static final Plan PLAN = new Plan(
            DataPath.PROXY,
            List.of(List.of(0), List.of(1)),
            List.of(new Site(0, "a", LOOPBACK, null, 0), new Site(1, "b", LOOPBACK, null, 0)),
            "proxy",
            "none",
            "tcp",
            List.of());

    private final List<String> faults = new CopyOnWriteArrayList<>();

    private static PeerMesh mesh(int rank, String secret) {
        return new PeerMesh(
                rank,
                List.of(1 - rank),
                PLAN,
                ConfigFactory.parseMap(Map.of("secret", secret, "network.ports", List.of())));
    }

    private static int port(PeerMesh mesh) {
        return RecordCodec.decode(mesh.address(), PeerMesh.Address.class).port();
    }

    private CompletableFuture<Map<Integer, SocketChannel>> connect(PeerMesh mesh, byte[] serverAddress, int seconds) {
        return CompletableFuture.supplyAsync(
                () -> mesh.connect(
                        List.of(new byte[0], serverAddress),
                        Duration.ofSeconds(seconds),
                        (peer, cause, error) -> faults.add(cause)),
                task -> new Thread(task).start());
    }

    @Test
    void acceptsThePeerDespiteJunkAndSilenceAndThenStopsListening() throws IOException {
        try (SocketSet flood = new SocketSet();
                PeerMesh client = mesh(0, "s");
                PeerMesh server = mesh(1, "s")) {
            int port = port(server);
            Random random = new Random(1);
            for (int i = 0; i < 2 * Listener.MAX_UNAUTHENTICATED; i++) {
                byte[] junk = new byte[i % 2 * random.nextInt(200)];
                random.nextBytes(junk);
                Socket socket = new Socket(LOOPBACK, port);
                flood.add(socket);
                socket.getOutputStream().write(junk);
            }
            var accepted = connect(server, server.address(), 30);
            try (SocketChannel out =
                            connect(client, server.address(), 30).join().get(1);
                    SocketChannel in = accepted.join().get(0)) {
                assertThat(faults).isEmpty();
                assertThat(in.getRemoteAddress()).isEqualTo(out.getLocalAddress());
                for (SocketChannel channel : List.of(in, out)) {
                    assertThat(channel.read(ByteBuffer.allocate(1)))
                            .as("open, non-blocking and empty")
                            .isZero();
                    assertThat(channel.socket().getTcpNoDelay()).isTrue();
                    assertThat(channel.socket().getKeepAlive()).isTrue();
                    assertThat(channel.getOption(ExtendedSocketOptions.TCP_KEEPIDLE))
                            .isEqualTo(5);
                }
            }
            assertThatThrownBy(() -> new Socket(LOOPBACK, port).close()).isInstanceOf(ConnectException.class);
        }
    }

    @Test
    void rejectsAClientWithAnotherSecret() {
        try (PeerMesh client = mesh(0, "wrong");
                PeerMesh server = mesh(1, "right")) {
            assertRejected(client, server, server.address());
        }
    }

    @Test
    void rejectsAClientWithoutTheTokenEvenWhereTheJobHasNoSecret() {
        try (PeerMesh client = mesh(0, "");
                PeerMesh server = mesh(1, "")) {
            byte[] guess = server.address();
            guess[guess.length - 1] ^= 1;
            assertRejected(client, server, guess);
        }
    }

    private void assertRejected(PeerMesh client, PeerMesh server, byte[] address) {
        var accepted = connect(server, address, 2);
        assertThat(connect(client, address, 2).join()).isEmpty();
        assertThat(accepted.join()).isEmpty();
        assertThat(faults)
                .hasSize(2)
                .anyMatch(cause -> cause.contains("another job secret"))
                .anyMatch(cause -> cause.contains("within 2000 ms (rejected for a wrong secret: 1 connection)"));
    }

    @Test
    void reportsAMalformedAddressAsALostLink() {
        try (PeerMesh client = mesh(0, "s")) {
            assertThat(connect(client, new byte[3], 30).join()).isEmpty();
            assertThat(faults).singleElement().asString().contains("cannot connect to rank 1", "malformed Address");
        }
    }

    @Test
    void listensOnlyAtItsOwnLoopbackAddress() {
        try (PeerMesh server = mesh(1, "s")) {
            assertThatThrownBy(() -> new Socket("127.0.0.2", port(server)).close())
                    .isInstanceOf(ConnectException.class);
        }
    }
}
