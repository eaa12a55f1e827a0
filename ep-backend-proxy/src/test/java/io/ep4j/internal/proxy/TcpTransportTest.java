package io.ep4j.internal.proxy;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import org.junit.jupiter.api.Test;

class TcpTransportTest extends TransportContract {
    @Override
    String transport() {
        return "tcp";
    }

    @Test
    void joinsIpv4AndIpv6HostsWhileShmJoinsTheIslandsOfOne() {
        Site four = new Site(0, "four", "127.0.0.1", null, 0);
        Site six = new Site(1, "six", "::1", null, 0);
        Plan plan = ProxyRanks.plan("shm", "tcp", four, six, six, four);
        try (ProxyRanks group = ProxyRanks.open(plan, 4096, "")) {
            group.onEachRank(rank -> {
                group.view(rank, 64 + rank, 1).put((byte) (rank + 1));
                group.peersOf(rank).forEach(peer -> group.put(rank, peer, 64 + rank, 64 + rank, 1, rank * 8L, 1));
                group.peersOf(rank).forEach(peer -> group.awaitSignal(rank, peer * 8L, 1));
                assertThat(group.view(rank, 64, 4).getInt()).isEqualTo(0x04030201);
            });
        }
    }
}
