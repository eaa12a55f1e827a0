package io.ep4j.internal.proxy.shm;

import com.typesafe.config.Config;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Transport;
import io.ep4j.spi.TransportProvider;
import java.util.Set;

/**
 * Provides the transport {@code shm}, which joins the islands of one host. It needs only the memory sharing that every
 * device has.
 */
public final class ShmProvider implements TransportProvider {
    @Override
    public String name() {
        return "shm";
    }

    @Override
    public int autoPriority() {
        return 300;
    }

    @Override
    public Set<Trait> traits(Config config) {
        return Set.of(Trait.SAME_HOST_ONLY);
    }

    @Override
    public Availability probe() {
        return Availability.yes();
    }

    @Override
    public Transport open(Transport.Request request) {
        return new ShmTransport(request);
    }
}
