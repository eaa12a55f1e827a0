package io.ep4j.internal.proxy;

import static org.assertj.core.api.Assertions.assertThat;

import com.sun.management.ThreadMXBean;
import io.ep4j.spi.Outbox;
import io.ep4j.topology.Plan;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** What every transport must do, seen as the kernels see it: through outboxes and staging. */
abstract class TransportContract {
    private static final String SHORTEST_QUEUES = "proxy.queue-depth = 2, proxy.outbox-entries = 2";
    private static final int DATA = 4096;

    abstract String transport();

    /** Returns config that every job of this transport gets. */
    String settings() {
        return "";
    }

    Plan plan(int... hostSizes) {
        return ProxyRanks.plan(transport(), hostSizes);
    }

    private ProxyRanks open(long stagingBytes, String settings, int... hostSizes) {
        return ProxyRanks.open(plan(hostSizes), stagingBytes, settings() + "\n" + settings);
    }

    static byte[] noise(long seed, int length) {
        byte[] bytes = new byte[length];
        new Random(seed).nextBytes(bytes);
        return bytes;
    }

    @Test
    void movesExactlyTheBytesOfAPutOfAnySize() {
        int[] sizes = {0, 1, 7, 8, 31, 33, 4097, 65_536, (1 << 20) - 32, 1 << 20, (1 << 20) + 1, 9_000_001};
        try (ProxyRanks proxyRanks = open(10 << 20, "", 1, 1)) {
            long total = 0;
            for (int i = 0; i < sizes.length; i++) {
                byte[] sent = noise(i, sizes[i]);
                proxyRanks.view(0, DATA + 3, sizes[i]).put(sent);
                proxyRanks.put(0, 1, DATA + 3, DATA + 1, sizes[i], 8, i + 1);
                proxyRanks.awaitSignal(1, 8, i + 1);
                assertThat(proxyRanks.view(1, DATA + 1, sizes[i]).mismatch(ByteBuffer.wrap(sent)))
                        .isEqualTo(-1);
                assertThat(proxyRanks.view(1, DATA, 1).get()).isZero();
                assertThat(proxyRanks.view(1, DATA + 1 + sizes[i], 1).get()).isZero();
                total += sizes[i];
            }
            assertThat(proxyRanks.network(0).rowBytes()).isEqualTo(total);
            assertThat(proxyRanks.network(1).rowBytes()).isZero();
        }
    }

    @Test
    void reachesStagingPastTwoGibibytes() {
        long edge = 1L << 31;
        int bytes = 100_000;
        try (ProxyRanks proxyRanks = open(edge + (1 << 20), "", 1, 1)) {
            byte[] sent = noise(3, bytes);
            proxyRanks.view(0, edge - 1001, bytes).put(sent);
            proxyRanks.put(0, 1, edge - 1001, edge - 50_003, bytes, edge + bytes, 1);
            proxyRanks.awaitSignal(1, edge + bytes, 1);
            assertThat(proxyRanks.view(1, edge - 50_003, bytes)).isEqualTo(ByteBuffer.wrap(sent));
        }
    }

    @Test
    void startsWithZeroedStaging() {
        try (ProxyRanks proxyRanks = open(100_001, "", 1, 1)) {
            assertThat(proxyRanks.view(1, 0, 100_001)).isEqualTo(ByteBuffer.allocate(100_001));
        }
    }

    @Test
    void landsASignalAfterEarlierPutsThatHaveNone() {
        int bytes = 3 << 20;
        try (ProxyRanks proxyRanks = open(DATA + 2L * bytes, "", 1, 1)) {
            for (int round = 1; round <= 5; round++) {
                byte[] sent = noise(round, 2 * bytes);
                proxyRanks.view(0, DATA, 2 * bytes).put(sent);
                proxyRanks.put(0, 1, DATA, DATA, bytes, Outbox.NO_SIGNAL, 0);
                proxyRanks.put(0, 1, DATA + bytes, DATA + bytes, bytes, Outbox.NO_SIGNAL, 0);
                proxyRanks.put(0, 1, 0, 0, 0, 0, round);
                proxyRanks.awaitSignal(1, 0, round);
                assertThat(proxyRanks.view(1, DATA, 2 * bytes).mismatch(ByteBuffer.wrap(sent)))
                        .isEqualTo(-1);
            }
        }
    }

    @Test
    void retiresAPutOnlyWhenItsSourceIsFree() {
        int bytes = 24 << 20;
        try (ProxyRanks proxyRanks = open(DATA + bytes, "", 1, 1)) {
            byte[] sent = noise(1, bytes);
            proxyRanks.view(0, DATA, bytes).put(sent);
            proxyRanks.put(0, 1, DATA, DATA, bytes, 0, 1);
            proxyRanks.await("the put to retire", () -> proxyRanks.outbox(0, 0).outstanding() == 0);
            proxyRanks.view(0, DATA + bytes - DATA, DATA).put(new byte[DATA]);
            proxyRanks.awaitSignal(1, 0, 1);
            assertThat(proxyRanks.view(1, DATA, bytes).mismatch(ByteBuffer.wrap(sent)))
                    .isEqualTo(-1);
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"1,1", "2,2", "3,2,1", "8,8"})
    void carriesEveryRanksPutsThroughTheShortestQueues(String hosts) {
        int[] sizes =
                Arrays.stream(hosts.split(",")).mapToInt(Integer::parseInt).toArray();
        int ranks = Arrays.stream(sizes).sum();
        int puts = 6;
        int bytes = 20_001;
        int area = puts * bytes;
        try (ProxyRanks proxyRanks = open(DATA + (long) ranks * area, SHORTEST_QUEUES, sizes)) {
            proxyRanks.onEachRank(rank -> {
                List<Integer> peers = TransportPeers.peersOf(proxyRanks.plan, rank);
                proxyRanks.view(rank, DATA + (long) rank * area, area).put(noise(rank, area));
                for (int i = 0; i < puts; i++) {
                    int outbox = i % ProxyRanks.OUTBOXES;
                    long at = DATA + (long) rank * area + (long) i * bytes;
                    for (int peer : peers) {
                        proxyRanks.withRoom(rank, outbox).post(peer, at, at, bytes, rank * 16L + outbox * 8, i + 1, 0);
                    }
                }
                for (int peer : peers) {
                    proxyRanks.awaitSignal(rank, peer * 16L, puts - 1);
                    proxyRanks.awaitSignal(rank, peer * 16L + 8, puts);
                    assertThat(proxyRanks.view(rank, DATA + (long) peer * area, area))
                            .isEqualTo(ByteBuffer.wrap(noise(peer, area)));
                }
            });
            assertThat(proxyRanks.faults).isEmpty();
        }
    }

    @Test
    void deliversWhatIsLeftAtCloseAndIsNoFaultToPeers() throws InterruptedException {
        int bytes = 16 << 20;
        try (ProxyRanks proxyRanks = open(DATA + 2L * bytes, "", 1, 1)) {
            byte[] sent = noise(2, bytes);
            proxyRanks.view(0, DATA, bytes).put(sent);
            // Bytes still on their way to the rank that closes must not cost it its own.
            proxyRanks.put(1, 0, DATA + bytes, DATA + bytes, bytes, 0, 1);
            proxyRanks.put(0, 1, DATA, DATA, bytes, 0, 1);
            proxyRanks.network(0).close();
            proxyRanks.network(0).close();
            proxyRanks.awaitSignal(1, 0, 1);
            assertThat(proxyRanks.view(1, DATA, bytes).mismatch(ByteBuffer.wrap(sent)))
                    .isEqualTo(-1);

            proxyRanks.put(1, 0, DATA, DATA, bytes, 0, 2);
            proxyRanks.await(
                    "puts to the closed rank to be dropped",
                    () -> proxyRanks.outbox(1, 0).outstanding() == 0);
            // Past the time in which a lost link would be reported.
            Thread.sleep(700);
            assertThat(proxyRanks.faults).isEmpty();
        }
    }

    @Test
    void allocatesNothingAsItRuns() {
        try (ProxyRanks proxyRanks = open(1 << 20, "", 1, 1)) {
            long[] proxies = Thread.getAllStackTraces().keySet().stream()
                    .filter(thread -> thread.getName().startsWith("ep4j-proxy-"))
                    .mapToLong(Thread::getId)
                    .toArray();
            ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
            int rounds = 1000;
            long least = Long.MAX_VALUE;
            // The JVM itself allocates now and then, as it links and compiles; so the best of a few passes counts.
            for (int pass = 0; pass < 4 && least > 0; pass++) {
                long before =
                        Arrays.stream(threads.getThreadAllocatedBytes(proxies)).sum();
                for (int i = pass * rounds + 1; i <= (pass + 1) * rounds; i++) {
                    proxyRanks.put(0, 1, DATA, DATA, 1000, 0, i);
                }
                proxyRanks.awaitSignal(1, 0, (pass + 1L) * rounds);
                least = Arrays.stream(threads.getThreadAllocatedBytes(proxies)).sum() - before;
            }
            assertThat(proxies).hasSize(2);
            assertThat(least).isZero();
        }
    }
}
