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

/** What every transport must do, as the kernels see it: through outboxes and staging. */
abstract class TransportContract {
    private static final String SHORTEST_QUEUES = "proxy.queue-depth = 2, proxy.outbox-entries = 2";
    private static final int DATA = 4096;

    abstract String transport();

    /** Returns extra config for every test of this transport. */
    String settings() {
        return "";
    }

    /** Checks what the proxy has reported to the group after rank 0 closed. */
    void assertReportsAfterOrderlyClose(List<String> reports) {
        assertThat(reports).isEmpty();
    }

    Plan plan(int... hostSizes) {
        return ProxyRanks.plan(transport(), hostSizes);
    }

    private ProxyRanks open(long stagingBytes, String settings, int... hostSizes) {
        return ProxyRanks.open(plan(hostSizes), stagingBytes, settings() + "\n" + settings);
    }

    static byte[] randomBytes(long seed, int length) {
        byte[] bytes = new byte[length];
        new Random(seed).nextBytes(bytes);
        return bytes;
    }

    @Test
    void movesExactlyTheBytesOfAPutOfAnySize() {
        int[] sizes = {0, 1, 7, 8, 31, 33, 4097, 65_536, (1 << 20) - 32, 1 << 20, (1 << 20) + 1, 9_000_001};
        try (ProxyRanks group = open(10 << 20, "", 1, 1)) {
            long total = 0;
            for (int i = 0; i < sizes.length; i++) {
                byte[] sent = randomBytes(i, sizes[i]);
                group.view(0, DATA + 3, sizes[i]).put(sent);
                group.put(0, 1, DATA + 3, DATA + 1, sizes[i], 8, i + 1);
                group.awaitSignal(1, 8, i + 1);
                assertThat(group.view(1, DATA + 1, sizes[i]).mismatch(ByteBuffer.wrap(sent)))
                        .isEqualTo(-1);
                assertThat(group.view(1, DATA, 1).get()).isZero();
                assertThat(group.view(1, DATA + 1 + sizes[i], 1).get()).isZero();
                total += sizes[i];
            }
            assertThat(group.network(0).rowBytes()).isEqualTo(total);
            assertThat(group.network(1).rowBytes()).isZero();
        }
    }

    @Test
    void reachesStagingPastTwoGibibytes() {
        long edge = 1L << 31;
        int bytes = 100_000;
        try (ProxyRanks group = open(edge + (1 << 20), "", 1, 1)) {
            byte[] sent = randomBytes(3, bytes);
            group.view(0, edge - 1001, bytes).put(sent);
            group.put(0, 1, edge - 1001, edge - 50_003, bytes, edge + bytes, 1);
            group.awaitSignal(1, edge + bytes, 1);
            assertThat(group.view(1, edge - 50_003, bytes)).isEqualTo(ByteBuffer.wrap(sent));
        }
    }

    @Test
    void startsWithZeroedStaging() {
        try (ProxyRanks group = open(100_001, "", 1, 1)) {
            assertThat(group.view(1, 0, 100_001)).isEqualTo(ByteBuffer.allocate(100_001));
        }
    }

    @Test
    void landsASignalAfterEarlierPutsThatHaveNone() {
        int bytes = 3 << 20;
        try (ProxyRanks group = open(DATA + 2L * bytes, "", 1, 1)) {
            for (int round = 1; round <= 5; round++) {
                byte[] sent = randomBytes(round, 2 * bytes);
                group.view(0, DATA, 2 * bytes).put(sent);
                group.put(0, 1, DATA, DATA, bytes, Outbox.NO_SIGNAL, 0);
                group.put(0, 1, DATA + bytes, DATA + bytes, bytes, Outbox.NO_SIGNAL, 0);
                group.put(0, 1, 0, 0, 0, 0, round);
                group.awaitSignal(1, 0, round);
                assertThat(group.view(1, DATA, 2 * bytes).mismatch(ByteBuffer.wrap(sent)))
                        .isEqualTo(-1);
            }
        }
    }

    @Test
    void retiresAPutOnlyWhenItsSourceIsFree() {
        int bytes = 24 << 20;
        try (ProxyRanks group = open(DATA + bytes, "", 1, 1)) {
            byte[] sent = randomBytes(1, bytes);
            group.view(0, DATA, bytes).put(sent);
            group.put(0, 1, DATA, DATA, bytes, 0, 1);
            group.await("the put to retire", () -> group.outbox(0, 0).outstanding() == 0);
            group.view(0, DATA + bytes - DATA, DATA).put(new byte[DATA]);
            group.awaitSignal(1, 0, 1);
            assertThat(group.view(1, DATA, bytes).mismatch(ByteBuffer.wrap(sent)))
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
        try (ProxyRanks group = open(DATA + (long) ranks * area, SHORTEST_QUEUES, sizes)) {
            group.onEachRank(rank -> {
                List<Integer> peers = group.peersOf(rank);
                group.view(rank, DATA + (long) rank * area, area).put(randomBytes(rank, area));
                for (int i = 0; i < puts; i++) {
                    int outbox = i % ProxyRanks.OUTBOXES;
                    long at = DATA + (long) rank * area + (long) i * bytes;
                    for (int peer : peers) {
                        group.withRoom(rank, outbox).post(peer, at, at, bytes, rank * 16L + outbox * 8, i + 1, 0);
                    }
                }
                for (int peer : peers) {
                    group.awaitSignal(rank, peer * 16L, puts - 1);
                    group.awaitSignal(rank, peer * 16L + 8, puts);
                    assertThat(group.view(rank, DATA + (long) peer * area, area))
                            .isEqualTo(ByteBuffer.wrap(randomBytes(peer, area)));
                }
            });
            assertThat(group.faults).isEmpty();
        }
    }

    @Test
    void deliversWhatIsLeftAtCloseAndIsNoFaultToPeers() throws InterruptedException {
        int bytes = 16 << 20;
        try (ProxyRanks group = open(DATA + 2L * bytes, "", 1, 1)) {
            byte[] sent = randomBytes(2, bytes);
            group.view(0, DATA, bytes).put(sent);
            // The closing rank must deliver its own put even while a put is still arriving.
            group.put(1, 0, DATA + bytes, DATA + bytes, bytes, 0, 1);
            group.put(0, 1, DATA, DATA, bytes, 0, 1);
            group.network(0).close();
            group.network(0).close();
            group.awaitSignal(1, 0, 1);
            assertThat(group.view(1, DATA, bytes).mismatch(ByteBuffer.wrap(sent)))
                    .isEqualTo(-1);

            group.put(1, 0, DATA, DATA, bytes, 0, 2);
            group.await(
                    "puts to the closed rank to be dropped",
                    () -> group.outbox(1, 0).outstanding() == 0);
            // This is long enough for a lost link to be reported.
            Thread.sleep(700);
            assertReportsAfterOrderlyClose(group.faults);
        }
    }

    @Test
    void allocatesNothingAsItRuns() {
        try (ProxyRanks group = open(1 << 20, "", 1, 1)) {
            long[] proxies = Thread.getAllStackTraces().keySet().stream()
                    .filter(thread -> thread.getName().startsWith("ep4j-proxy-"))
                    .mapToLong(Thread::getId)
                    .toArray();
            ThreadMXBean threads = (ThreadMXBean) ManagementFactory.getThreadMXBean();
            int rounds = 1000;
            long allocated = Long.MAX_VALUE;
            // The JVM itself allocates now and then as it links and compiles, so the best of a few passes counts.
            for (int pass = 0; pass < 4 && allocated > 0; pass++) {
                long before =
                        Arrays.stream(threads.getThreadAllocatedBytes(proxies)).sum();
                for (int i = pass * rounds + 1; i <= (pass + 1) * rounds; i++) {
                    group.put(0, 1, DATA, DATA, 1000, 0, i);
                }
                group.awaitSignal(1, 0, (pass + 1L) * rounds);
                allocated =
                        Arrays.stream(threads.getThreadAllocatedBytes(proxies)).sum() - before;
            }
            assertThat(proxies).hasSize(2);
            assertThat(allocated).isZero();
        }
    }
}
