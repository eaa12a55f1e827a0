package io.ep4j.internal.preflight;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.typesafe.config.Config;
import io.ep4j.GroupOptions;
import io.ep4j.SetupException;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.discovery.Environment;
import io.ep4j.internal.discovery.HostScanner;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Device;
import io.ep4j.spi.DeviceProvider;
import io.ep4j.topology.Finding;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What the key {@code device} selects, on a host with two GPUs and a CPU. */
class DeviceChoiceTest {
    private static final Availability UNBUILT = Availability.no("built without nvcc", "build again");

    @TempDir
    Path folder;

    private final List<Finding> findings = new ArrayList<>();

    private record Provider(String name, int count, Availability probe) implements DeviceProvider {
        @Override
        public Device open(int index, Config config) {
            throw new AssertionError("choosing opens nothing");
        }
    }

    private String choose(String key, Availability gpus) {
        List<DeviceProvider> providers =
                List.of(new Provider("cpu", 1, Availability.yes()), new Provider("cuda", 2, gpus));
        Config config = Settings.load(GroupOptions.defaults().with("device", key), Map.of());
        return new Environment(new HostScanner(folder), Map.of(), "process", providers, List.of(), List.of())
                .selectDevice(config, findings::add)
                .name();
    }

    @Test
    void autoTakesUsableGpus() {
        assertThat(choose("auto", Availability.yes())).isEqualTo("cuda");
        assertThat(findings).isEmpty();
    }

    @Test
    void autoWarnsOfGpusThatItPassesOver() {
        assertThat(choose("auto", UNBUILT)).isEqualTo("cpu");
        assertThat(findings).singleElement().satisfies(finding -> {
            assertThat(finding.severity()).isEqualTo(Finding.Severity.WARNING);
            assertThat(finding.toString()).contains("passing over 2 cuda GPUs", "built without nvcc", "build again");
        });
    }

    @Test
    void aNamedDeviceRunsOrFails() {
        assertThat(choose("cpu", UNBUILT)).isEqualTo("cpu");
        assertThat(findings).isEmpty();
        assertThatThrownBy(() -> choose("cuda", UNBUILT))
                .isInstanceOf(SetupException.class)
                .hasMessageContainingAll("built without nvcc", "build again");
    }
}
