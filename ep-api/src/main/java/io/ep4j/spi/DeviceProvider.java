package io.ep4j.spi;

import com.typesafe.config.Config;
import io.ep4j.LibraryMade;
import io.ep4j.topology.GpuSurvey;

/**
 * Provides one kind of device. Loading a provider loads no native code. A device runs ep4j's kernels, whose arguments
 * change from release to release, so a new kind of device must be built together with ep4j.
 */
@LibraryMade
public interface DeviceProvider {
    /** Returns the value of the config key {@code device} that selects this provider. */
    String name();

    /** Says whether {@link #open} can work here. It does not throw. */
    Availability probe();

    /** Returns how many devices this process can see, even if {@link #probe} finds that they cannot be used. */
    int count();

    /**
     * Describes the host's GPUs of this kind, without opening one. It does not throw, but reports what it cannot learn
     * as a finding. If a provider describes no GPUs, ep4j assumes that it has one device, which all ranks of a host may
     * share.
     */
    default GpuSurvey survey() {
        return GpuSurvey.NONE;
    }

    /**
     * Opens a device for one rank. Several ranks may open the same device.
     *
     * @param config the group's config, as the subtree below {@code ep4j}
     */
    Device open(int index, Config config);
}
