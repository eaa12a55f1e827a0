package io.ep4j.internal.planner;

import static io.ep4j.internal.planner.TestHosts.config;
import static io.ep4j.internal.planner.TestHosts.messages;
import static io.ep4j.internal.planner.TestHosts.port;
import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.RdmaPort.LinkLayer;
import io.ep4j.internal.cluster.RdmaPort.PortState;
import io.ep4j.spi.Availability;
import io.ep4j.topology.Finding;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class GidSelectorTest {
    private static final String LINK_LOCAL = "fe80:0000:0000:0000:0200:00ff:fe00:0001";
    private static final String LINK_LOCAL_IPV4 = "0000:0000:0000:0000:0000:ffff:a9fe:0001";
    private static final String IPV4 = "0000:0000:0000:0000:0000:ffff:c000:0207";
    private static final String IPV6 = "2001:0db8:0000:0000:0000:0000:0000:0007";

    /** The table that Linux builds for an interface with one IPv4 address. */
    private static final Gid[] USUAL = {gid(0, LINK_LOCAL, 1), gid(1, LINK_LOCAL, 2), gid(2, IPV4, 1), gid(3, IPV4, 2)};

    private final List<Finding> findings = new ArrayList<>();

    private static Gid gid(int index, String address, int version) {
        return new Gid(index, address, version, "eth0", false);
    }

    /** Returns the chosen index, or -1 for none. */
    private int choose(NicConfig config, Gid... gids) {
        RdmaPort port = new RdmaPort(
                "mlx5_0", 1, "mlx5", LinkLayer.ROCE, PortState.ACTIVE, 0, 1, -1, Availability.yes(), List.of(gids));
        return GidSelector.choose(port, config, findings::add).map(Gid::index).orElse(-1);
    }

    @Test
    void prefersRoutableThenV2ThenARealInterfaceThenIpv4ThenALowIndex() {
        assertThat(choose(config(), USUAL)).isEqualTo(3);
        assertThat(choose(config(), gid(1, LINK_LOCAL_IPV4, 2), gid(5, IPV6, 2)))
                .isEqualTo(5);
        assertThat(choose(config(), gid(2, IPV4, 1), new Gid(7, IPV6, 2, "vxlan0", true)))
                .isEqualTo(7);
        assertThat(choose(config(), new Gid(3, IPV4, 2, "vxlan0", true), gid(5, IPV6, 2)))
                .isEqualTo(5);
        assertThat(choose(config(), gid(3, IPV6, 2), gid(5, IPV4, 2))).isEqualTo(5);
        assertThat(choose(config(), gid(9, IPV4, 2), gid(7, IPV4, 2))).isEqualTo(7);
        assertThat(findings).isEmpty();
    }

    @Test
    void aPortWithoutATableGetsNoGidEvenIfOneIsPinned() {
        assertThat(choose(config("gid-index=3"))).isEqualTo(-1);
        assertThat(findings).isEmpty();
    }

    @Test
    void warnsIfTheBestGidCannotBeRouted() {
        assertThat(choose(config(), gid(0, LINK_LOCAL, 1), gid(1, LINK_LOCAL, 2)))
                .isEqualTo(1);
        assertThat(choose(config(), gid(1, LINK_LOCAL, 2), gid(2, IPV4, 1))).isEqualTo(2);
        assertThat(messages(findings))
                .containsExactly(
                        "warning: mlx5_0 has only link-local GIDs, which reach no other subnet",
                        "warning: mlx5_0 has no routable RoCE v2 GID, and v1 crosses no router");
    }

    @Test
    void aPinForOneNicWinsOverThePinForAll() {
        Gid[] table = {gid(3, IPV4, 2), gid(5, IPV6, 2), gid(7, IPV4, 2)};
        assertThat(choose(config("gid-index=5", "gid-for-nic=mlx5_1=7"), table)).isEqualTo(5);
        assertThat(choose(config("gid-index=5", "gid-for-nic=mlx5_0=7"), table)).isEqualTo(7);
        assertThat(findings).isEmpty();
    }

    @Test
    void aPinnedV1GidIsKeptWithAWarning() {
        assertThat(choose(config("gid-index=2"), USUAL)).isEqualTo(2);
        assertThat(messages(findings))
                .containsExactly(
                        "warning: mlx5_0 is pinned to GID index 2 (RoCE v1, 192.0.2.7 on eth0), which crosses no router");
    }

    @Test
    void aPinnedGidThatIsEmptyOrLinkLocalIsAnErrorThatNamesTheRightOne() {
        assertThat(choose(config("gid-index=4"), USUAL)).isEqualTo(3);
        assertThat(choose(config("gid-index=1"), USUAL)).isEqualTo(3);
        assertThat(messages(findings))
                .containsExactly(
                        "error: mlx5_0 is pinned to GID index 4, which is empty",
                        "error: mlx5_0 is pinned to GID index 1 (RoCE v2, link-local " + LINK_LOCAL
                                + " on eth0), which is not routable");
        assertThat(findings)
                .extracting(Finding::fix)
                .containsOnly(
                        "the right one is index 3 (RoCE v2, 192.0.2.7 on eth0): set network.gid-index to 3, or to -1 to have it found");
    }
}
