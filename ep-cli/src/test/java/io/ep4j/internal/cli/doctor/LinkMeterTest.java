package io.ep4j.internal.cli.doctor;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.topology.DataPath;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** Checks which measured links count as slow. Ranks 0 and 1 are on one host, and rank 2 is on another. */
class LinkMeterTest {
    private static final Plan PLAN = new Plan(
            DataPath.PROXY,
            List.of(List.of(0, 1), List.of(2)),
            IntStream.range(0, 3)
                    .mapToObj(rank -> new Site(rank / 2, "host", "127.0.0.1", null, 0))
                    .toList(),
            "proxy",
            "none",
            "tcp",
            List.of());

    /**
     * Returns the measurement of a rank whose port has the given rate, and which received from each rank at the given
     * rates. All rates are in Gb/s.
     */
    private static LinkMeter.RankMeasurement report(int port, Double... from) {
        return new LinkMeter.RankMeasurement(
                Stream.of(from).map(gbps -> Math.round(8.0 * (16 << 20) / gbps)).toList(), port * 1000, List.of());
    }

    private static List<Finding> findings(LinkMeter.RankMeasurement... reports) {
        return LinkMeter.evaluate(PLAN, List.of(reports)).findings();
    }

    @Test
    void aLinkUnderHalfItsRateIsNamedInItsDirection() {
        assertThat(findings(report(100, 1.0, 90.0, 90.0), report(100, 90.0, 1.0, 50.0), report(100, 90.0, 49.9, 1.0)))
                .singleElement()
                .satisfies(finding -> {
                    assertThat(finding.severity()).isEqualTo(Finding.Severity.WARNING);
                    assertThat(finding.message())
                            .startsWith("1 of 6 links")
                            .endsWith(": 1->2 over tcp at 49.9 Gb/s of 100.0");
                    assertThat(finding.fix()).contains("cables");
                });
    }

    @Test
    void theSlowerEndSetsTheNominalRate() {
        assertThat(findings(report(100, 1.0, 90.0, 20.0), report(100, 90.0, 1.0, 20.0), report(25, 20.0, 20.0, 1.0)))
                .isEmpty();
    }

    @Test
    void peerMemoryAndPortsOfUnknownRateAreNeverSlow() {
        assertThat(findings(report(100, 1.0, 1.0, 1.0), report(100, 1.0, 1.0, 1.0), report(0, 1.0, 1.0, 1.0)))
                .isEmpty();
    }
}
