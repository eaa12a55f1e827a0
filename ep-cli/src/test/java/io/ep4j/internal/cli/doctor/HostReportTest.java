package io.ep4j.internal.cli.doctor;

import static org.assertj.core.api.Assertions.assertThat;

import com.typesafe.config.Config;
import io.ep4j.GroupOptions;
import io.ep4j.internal.cli.paste.PastedHost;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.discovery.Environment;
import io.ep4j.spi.Availability;
import io.ep4j.spi.LinkProvider;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.Transport;
import io.ep4j.spi.TransportProvider;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;

/** What the doctor says about the RDMA software of a host that has a GPU and a usable port. */
class HostReportTest {
    private static final Availability MISSING = Availability.no("its library is missing", "install it");

    /** A transport and a GPU-initiated backend, neither of which can run. */
    private record BrokenProvider(String name, Set<Trait> declared) implements NetworkBackend, TransportProvider {
        @Override
        public int autoPriority() {
            return 1;
        }

        @Override
        public Set<Trait> traits(Config config) {
            return declared;
        }

        @Override
        public Availability probe() {
            return MISSING;
        }

        @Override
        public Network connect(Request request) {
            throw new AssertionError("the doctor connects nothing");
        }

        @Override
        public Transport open(Transport.Request request) {
            throw new AssertionError("the doctor opens nothing");
        }
    }

    /** Returns the findings that the broken providers cause. */
    private static List<String> findings(GroupOptions options) {
        Host host = new PastedHost()
                .add("topo", List.of("GPU0 mlx5_0 CPU Affinity", "GPU0 X PIX", "mlx5_0 PIX X"))
                .host();
        Environment real = Environment.current();
        Environment environment = new Environment(
                real.scanner(),
                Map.of(),
                "process",
                real.devices(),
                List.of(new BrokenProvider("gin", Set.of(LinkProvider.Trait.GPU_INITIATED))),
                List.of(
                        new BrokenProvider("verbs", Set.of(LinkProvider.Trait.NEEDS_RDMA)),
                        new BrokenProvider("other", Set.of())));
        Config config = Settings.load(options.with("device", "cpu"), Map.of());
        HostReport report = new HostReport(host, true, config, environment.providers(config, any -> false));
        report.examineSoftware(environment, config);
        return report.findings.stream()
                .filter(finding -> finding.fix().equals(MISSING.fix()))
                .map(finding -> finding.severity() + ": " + finding.message())
                .toList();
    }

    @Test
    void aMissingRdmaTransportIsAWarningAndAMissingGpuInitiatedBackendIsNot() {
        assertThat(findings(GroupOptions.defaults()))
                .containsExactly(
                        "warning: RDMA cannot be used: its library is missing",
                        "info: GIN cannot be used: its library is missing");
    }

    @Test
    void aTransportThatTheConfigRulesOutIsNotReported() {
        assertThat(findings(GroupOptions.defaults().with("proxy.transport", "other")))
                .containsExactly("info: GIN cannot be used: its library is missing");
    }
}
