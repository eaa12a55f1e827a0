package io.ep4j.internal.proxy;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The test holds rank 1's end of rank 0's lifeline. */
class LifelinesTest {
    private final BlockingQueue<String> faults = new LinkedBlockingQueue<>();
    private final LinkStates links =
            new LinkStates(ProxyRanks.plan("shm", 1, 1), 0, (peer, cause, error) -> faults.add(cause));
    private SocketChannel peer;
    private Lifelines lifelines;

    @BeforeEach
    void connect() throws IOException {
        try (ServerSocketChannel listener =
                ServerSocketChannel.open().bind(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))) {
            peer = SocketChannel.open(listener.getLocalAddress());
            SocketChannel line = listener.accept();
            line.configureBlocking(false);
            lifelines = new Lifelines(0, Map.of(1, line), links);
        }
        links.established();
    }

    @AfterEach
    void close() throws IOException {
        lifelines.close();
        peer.close();
    }

    @Test
    void anEndWithoutAGoodbyeIsAFault() throws Exception {
        peer.close();
        assertThat(faults.poll(30, TimeUnit.SECONDS))
                .contains("rank 0 (host0, 127.0.0.1", "rank 1 (host1, 127.0.0.1", "ended without closing");
        assertThat(links.isUp(1)).isFalse();
    }

    @Test
    void aGoodbyeExplainsALossThatTheTransportSawFirst() throws Exception {
        peer.write(ByteBuffer.allocate(1));
        peer.close();
        links.linkLost(1, "reset", null);
        assertThat(faults.poll(1, TimeUnit.SECONDS)).isNull();
        assertThat(links.isUp(1)).isFalse();
    }
}
