package io.ep4j.internal.proxy.tcp;

import io.ep4j.spi.Availability;
import io.ep4j.spi.Transport;
import io.ep4j.spi.TransportProvider;

/** Provides the transport {@code tcp}. It runs wherever Java does, so it is the fallback for the other transports. */
public final class TcpProvider implements TransportProvider {
    @Override
    public String name() {
        return "tcp";
    }

    @Override
    public int autoPriority() {
        return 100;
    }

    @Override
    public Availability probe() {
        return Availability.yes();
    }

    @Override
    public Transport open(Transport.Request request) {
        return new TcpTransport(request);
    }
}
