package io.ep4j.spi;

import com.typesafe.config.Config;
import io.ep4j.topology.Site;

/**
 * Provides a {@link Transport}, through which a host thread moves bytes between ranks. Loading a provider must not load
 * native code.
 */
public interface TransportProvider extends LinkProvider {
    /** Returns the value of the config key {@code proxy.transport} that selects this provider. */
    @Override
    String name();

    /** Returns whether this transport can run in this process. It does not throw. */
    Availability probe();

    /**
     * Returns whether this transport can use staging in GPU memory, which the host cannot read, for a rank at the given
     * site. It does not throw.
     *
     * @param config the group's config, below {@code ep4j}
     */
    default Availability probeGpuMemory(Site site, Config config) {
        return Availability.no(name() + " moves host memory only", "use a transport with GPUDirect RDMA");
    }

    /**
     * Opens one rank's end of the transport, ready for other ranks to connect to. It does not wait for other ranks.
     *
     * @throws io.ep4j.SetupException naming the cause and the fix
     */
    Transport open(Transport.Request request);
}
