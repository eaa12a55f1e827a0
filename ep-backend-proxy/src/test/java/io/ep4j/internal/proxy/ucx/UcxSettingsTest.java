package io.ep4j.internal.proxy.ucx;

import static org.assertj.core.api.Assertions.assertThat;

import com.typesafe.config.ConfigFactory;
import io.ep4j.internal.config.Settings;
import io.ep4j.topology.NicChoice;
import io.ep4j.topology.Site;
import org.junit.jupiter.api.Test;

class UcxSettingsTest {
    private static final NicChoice ROCE_BOND = new NicChoice("mlx5_bond_0", 1, 3, "::ffff:192.0.2.7", 2);
    private static final NicChoice INFINIBAND = new NicChoice("mlx5_4", 2, -1, "", 1);

    private static UcxSettings settings(NicChoice nic, String config, int version) {
        return new UcxSettings(
                new Site(0, "host", "127.0.0.1", nic),
                ConfigFactory.parseString(config).withFallback(Settings.defaults()),
                version);
    }

    @Test
    void passesThePortTheGidAndTheClassesInTheFormThatTheVersionReads() {
        String config = "proxy.ucx { traffic-class = 106, service-level = 3 }";
        assertThat(settings(ROCE_BOND, config, 113).text().lines())
                .contains("NET_DEVICES=mlx5_bond_0:1", "GID_INDEX=3", "TRAFFIC_CLASS=106", "SL=3")
                .noneMatch(line -> line.startsWith("IB_"));
        assertThat(settings(ROCE_BOND, config, 119).text().lines())
                .contains("IB_GID_INDEX=3", "IB_TRAFFIC_CLASS=106", "IB_SL=3")
                .doesNotContain("GID_INDEX=3");
    }

    @Test
    void leavesToUcxWhatWasNotChosen() {
        assertThat(settings(INFINIBAND, "", 119).text().lines())
                .containsExactlyInAnyOrder("RCACHE_ENABLE=n", "NET_DEVICES=mlx5_4:2", "TLS=^tcp,sm,self");
    }

    @Test
    void spreadsOverABondByEndpointsOrWhereUcxCanByPaths() {
        assertThat(settings(ROCE_BOND, "", 113).stripes()).isEqualTo(2);
        assertThat(settings(ROCE_BOND, "proxy.ucx.queue-pairs = 4", 113).stripes())
                .isEqualTo(4);
        UcxSettings recent = settings(ROCE_BOND, "", 119);
        assertThat(recent.stripes()).isEqualTo(1);
        assertThat(recent.text().lines()).contains("IB_NUM_PATHS=2", "MAX_RMA_RAILS=2");
    }

    @Test
    void staysOnLoopbackWithoutANic() {
        assertThat(settings(null, "", 113).text().lines()).contains("NET_DEVICES=lo", "TLS=tcp");
    }

    @Test
    void letsOptionsWin() {
        assertThat(settings(INFINIBAND, "proxy.ucx.options = [\"UCX_TLS=dc\"]", 119)
                        .text()
                        .lines())
                .filteredOn(line -> line.startsWith("TLS="))
                .containsExactly("TLS=dc");
    }
}
