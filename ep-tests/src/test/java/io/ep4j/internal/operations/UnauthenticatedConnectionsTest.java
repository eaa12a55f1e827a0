package io.ep4j.internal.operations;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.internal.device.jni.HostNative;
import io.ep4j.internal.net.Listener;
import io.ep4j.internal.programs.Programs;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.SocketException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/**
 * Connections from outside the job, to listeners that the test has opened. {@code ListenerTest} and {@code
 * PeerMeshTest} have more.
 */
@Timeout(90)
class UnauthenticatedConnectionsTest {
    private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

    /** The listener's challenge, and its rejection. */
    private static final int HANDSHAKE_BYTES = 72;

    /**
     * The job's timeout is shorter than the handshake's, so the job cannot just wait until the silent connections
     * expire.
     */
    @Test
    void aGroupFormsPastAFloodOfJunkAndSilence() throws Exception {
        int port;
        try (ServerSocket free = new ServerSocket(0, 1, LOOPBACK)) {
            port = free.getLocalPort();
        }
        GroupOptions options = GroupOptions.defaults()
                .with("device", "cpu")
                .with("ranks", "2")
                .with("coordinator", "127.0.0.1:" + port)
                .with("secret", "the job's")
                .with("rendezvous.timeout", "15s");
        CompletableFuture<Integer> first =
                CompletableFuture.supplyAsync(() -> openAndBarrier(options, 0), task -> new Thread(task).start());
        List<Socket> flood = new ArrayList<>();
        try {
            Random random = new Random(1);
            while (flood.size() < 2 * Listener.MAX_UNAUTHENTICATED && !first.isDone()) {
                try {
                    flood.add(new Socket(LOOPBACK, port));
                } catch (ConnectException notYet) {
                    Thread.sleep(10);
                    continue;
                }
                // Most stay silent, or stop in mid-handshake: more of them than the listener keeps open.
                byte[] junk = new byte[random.nextInt(4) == 0 ? random.nextInt(300) : 0];
                random.nextBytes(junk);
                flood.get(flood.size() - 1).getOutputStream().write(junk);
            }
            assertThatThrownBy(() -> openAndBarrier(options.with("secret", "a guess"), 1))
                    .hasMessageContaining("rejected");
            assertThat(openAndBarrier(options, 1) + first.join()).isEqualTo(4);
            for (Socket socket : flood) {
                socket.setSoTimeout(30_000);
                try {
                    assertThat(socket.getInputStream().readAllBytes().length).isLessThanOrEqualTo(HANDSHAKE_BYTES);
                } catch (SocketException e) {
                    assertThat(e).hasMessageContaining("reset");
                }
            }
        } finally {
            for (Socket socket : flood) {
                socket.close();
            }
        }
    }

    @Test
    void memoryIsHandedOnlyToItsUserWithItsTokenPastAFlood(@TempDir Path folder) throws Exception {
        Path program = folder.resolve("client");
        Programs.require(
                folder,
                "the sources, g++ and root",
                "test $(id -u) = 0 && g++ ep-tests/src/test/native/descriptor_client.cpp -o " + program);
        String token = "0123456789abcdef0123456789abcdef";
        int memory = HostNative.createMemfd(4096);
        String socket = HostNative.exportDescriptor(token, memory);
        Process client = new ProcessBuilder(program.toString(), socket, token)
                .redirectErrorStream(true)
                .start();
        try {
            assertThat(client.inputReader().readLine()).isEqualTo("junk: 0, another user: 0, the right token: 1");
            int fetched = HostNative.fetchDescriptor(socket, token);
            assertThatThrownBy(() -> HostNative.map(fetched, 8192)).hasMessageContaining("4096 of its 8192 bytes");
            HostNative.closeDescriptor(fetched);
            assertThat(client.isAlive()).isTrue();
        } finally {
            HostNative.revokeDescriptor(token);
            HostNative.closeDescriptor(memory);
            client.destroyForcibly();
        }
    }

    private static int openAndBarrier(GroupOptions options, int rank) {
        try (ExpertGroup group = ExpertGroup.open(GroupSpec.withoutExperts(), options.with("rank", "" + rank))) {
            group.collectives().barrier();
            return group.ranks();
        }
    }
}
