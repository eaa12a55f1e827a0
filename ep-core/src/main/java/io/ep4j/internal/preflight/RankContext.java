package io.ep4j.internal.preflight;

import com.typesafe.config.Config;
import io.ep4j.GroupSpec;
import io.ep4j.spi.Device;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Plan;

/**
 * What one rank holds once the preflight has passed, before any window exists. It owns the rendezvous and the device.
 *
 * @param config the checked config, below {@code ep4j}
 * @param ranksOnDevice how many of the group's ranks use this rank's GPU from this process, itself included
 * @param oneProcess whether all ranks of this rank's island are in this JVM
 */
public record RankContext(
        GroupSpec spec,
        Config config,
        Plan plan,
        Rendezvous rendezvous,
        Device device,
        int ranksOnDevice,
        boolean oneProcess)
        implements AutoCloseable {
    @Override
    public void close() {
        try (device) {
            rendezvous.close();
        }
    }
}
