package io.ep4j.internal.proxy;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.SetupException;
import io.ep4j.spi.Outbox;
import io.ep4j.topology.NicChoice;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** What the proxy does about links that fail, stall or were never good, and about bad input. */
class ProxyFaultTest {
    private static final String RANK_1 = "rank 1 (b, 127.0.0.2, NIC mlx5_1:1, GID 3 = ::ffff:127.0.0.2)";
    private static final String RANK_2 = "rank 2 (c, 127.0.0.3, NIC mlx5_2:1, GID 5 = ::ffff:127.0.0.3)";

    private static Plan threeHosts(String transport) {
        return ProxyRanks.plan(
                "none",
                transport,
                new Site(0, "a", "127.0.0.1", null, 0),
                new Site(1, "b", "127.0.0.2", new NicChoice("mlx5_1", 1, 3, "::ffff:127.0.0.2", 1), 0),
                new Site(2, "c", "127.0.0.3", new NicChoice("mlx5_2", 1, 5, "::ffff:127.0.0.3", 1), 0));
    }

    /** Returns the one text that all ranks throw. */
    private static String refusal(String transport, String settings) {
        try (ProxyRanks proxyRanks = new ProxyRanks(threeHosts(transport), settings, ProxyRanks::cpu)) {
            List<Throwable> failures = proxyRanks.connect(4096);
            assertThat(failures).hasSize(3).hasOnlyElementsOfType(SetupException.class);
            assertThat(failures)
                    .extracting(Throwable::getMessage)
                    .containsOnly(failures.get(0).getMessage());
            assertThat(proxyRanks.faults).isEmpty();
            assertThat(Thread.getAllStackTraces().keySet())
                    .noneMatch(thread -> thread.getName().startsWith("ep4j-proxy"));
            return failures.get(0).getMessage();
        }
    }

    @ParameterizedTest
    @CsvSource({"drop, no test put came from rank 1", "truncate, signal came without its bytes"})
    void namesALinkThatFailsItsCheckOnEveryRank(String fault, String cause) {
        assertThat(refusal("faulty", "proxy.connect-timeout = 2s, fault = " + fault))
                .contains(RANK_1, RANK_2, cause)
                .doesNotContain("rank 0");
    }

    @Test
    void listsTheTransportsWhenOneIsMissing() {
        assertThat(refusal("pigeon", "")).contains("no transport pigeon", "shm", "tcp", "ucx");
    }

    @ParameterizedTest
    @CsvSource({
        "proxy.queue-depth = 1, proxy.queue-depth is 1",
        "proxy.outbox-entries = 0, proxy.outbox-entries is 0",
        "proxy.poll-time = soon, proxy.poll-time",
        "proxy.poll-time = -1s, proxy.poll-time is -1s",
        "proxy.staging = disk, proxy.staging is disk",
        "proxy.staging = gpu, runs on the CPU"
    })
    void refusesBadConfig(String setting, String complaint) {
        assertThat(refusal("shm", setting)).contains(complaint);
    }

    @Test
    void reportsALostLinkWithBothEnds() {
        try (ProxyRanks proxyRanks = ProxyRanks.open(threeHosts("faulty"), 4096, "fault = break")) {
            proxyRanks.put(1, 2, 0, 0, 0, 0, FaultyProvider.TRIGGER);
            proxyRanks.await("the fault", () -> !proxyRanks.faults.isEmpty());
            assertThat(proxyRanks.faults).singleElement().asString().contains(RANK_1, RANK_2, "the cable was pulled");
        }
    }

    @Test
    void servesOtherPeersPastAStalledOneAndSaysSoAtClose() {
        try (ProxyRanks proxyRanks =
                ProxyRanks.open(threeHosts("faulty"), 4096, "fault = stall, proxy.queue-depth = 2, timeout = 300ms")) {
            for (int i = 0; i < 5; i++) {
                proxyRanks.put(1, 2, 0, 0, 0, 0, FaultyProvider.TRIGGER);
            }
            proxyRanks.put(1, 0, 0, 0, 0, 0, 1);
            proxyRanks.awaitSignal(0, 0, 1);
            assertThat(proxyRanks.outbox(1, 0).outstanding()).isEqualTo(6);
            assertThat(proxyRanks.faults).isEmpty();

            proxyRanks.network(1).close();
            assertThat(proxyRanks.faults).singleElement().asString().contains(RANK_2, "undelivered");
        }
    }

    @ParameterizedTest
    @CsvSource({
        "0, 0, 0, 8, " + Outbox.NO_SIGNAL,
        "3, 0, 0, 8, 0",
        "-1, 0, 0, 8, 0",
        "1, 4090, 0, 8, 0",
        "1, 0, 4090, 8, 0",
        "1, 0, 0, -8, 0",
        "1, 8, 8, 9223372036854775807, 0",
        "1, 0, 0, 8, 4096",
        "1, 0, 0, 8, 4"
    })
    void refusesAPutOutsideTheStagingOrToNoPeer(int peer, long source, long destination, long bytes, long signal) {
        try (ProxyRanks proxyRanks = ProxyRanks.open(threeHosts("shm"), 4096, "")) {
            proxyRanks.put(0, peer, source, destination, bytes, signal, 1);
            proxyRanks.await("the fault", () -> !proxyRanks.faults.isEmpty());
            assertThat(proxyRanks.faults.get(0)).contains("what no link can carry", bytes + " bytes");
            assertThat(proxyRanks.view(1, 0, 8).getLong()).isZero();
        }
    }
}
