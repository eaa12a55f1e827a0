package io.ep4j.spi;

import com.typesafe.config.Config;
import io.ep4j.topology.Site;

/** A way for the proxy to move bytes between ranks. Loading a provider touches no native code. */
public interface TransportProvider {
    /** Returns the value of the config key {@code proxy.transport} that selects this provider. */
    String name();

    /** Says whether this transport can run in this process. It does not throw. */
    Availability probe();

    /**
     * Says whether the staging of a rank at this site may be GPU memory, which the host cannot read. It does not throw.
     *
     * @param config the group's config, below {@code ep4j}
     */
    default Availability probeGpuMemory(Site site, Config config) {
        return Availability.no(name() + " moves host memory only", "use ucx with GPUDirect RDMA");
    }

    /**
     * Makes one rank's end, ready to be connected to. It does not wait for other ranks.
     *
     * @throws io.ep4j.SetupException naming the cause and the fix
     */
    Transport open(Transport.Request request);
}
