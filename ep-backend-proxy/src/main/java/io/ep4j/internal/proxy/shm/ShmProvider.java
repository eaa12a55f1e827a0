package io.ep4j.internal.proxy.shm;

import io.ep4j.spi.Availability;
import io.ep4j.spi.Transport;
import io.ep4j.spi.TransportProvider;

/** Provides {@code shm}, which needs nothing but the device's own way to share memory. */
public final class ShmProvider implements TransportProvider {
    @Override
    public String name() {
        return "shm";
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
