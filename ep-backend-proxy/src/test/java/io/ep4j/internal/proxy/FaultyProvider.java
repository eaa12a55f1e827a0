package io.ep4j.internal.proxy;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.proxy.shm.ShmProvider;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Transport;
import io.ep4j.spi.TransportProvider;
import io.ep4j.topology.Site;
import java.util.List;

/**
 * The transport {@code faulty}. It is shm, except that rank 1's link to rank 2 fails as the config key {@code fault}
 * says.
 */
public final class FaultyProvider implements TransportProvider {
    /** The signal from which the faults {@code stall} and {@code break} start. */
    static final long TRIGGER = 77;

    @Override
    public String name() {
        return "faulty";
    }

    @Override
    public Availability probe() {
        return Availability.yes();
    }

    @Override
    public Availability probeGpuMemory(Site site, Config config) {
        return Availability.yes();
    }

    @Override
    public Transport open(Transport.Request request) {
        String fault = request.rank() == 1 ? request.config().getString("fault") : "none";
        if (fault.equals("registration") && request.staging().hostAddress() == 0) {
            throw new SetupException("the driver refused");
        }
        return new FaultyTransport(request, new ShmProvider().open(request), fault);
    }

    private static final class FaultyTransport implements Transport {
        private final Request request;
        private final Transport working;
        private final String fault;
        private int stalled;

        FaultyTransport(Request request, Transport working, String fault) {
            this.request = request;
            this.working = working;
            this.fault = fault;
        }

        @Override
        public byte[] address() {
            return working.address();
        }

        @Override
        public void connect(List<byte[]> addresses) {
            working.connect(addresses);
        }

        @Override
        public void put(int peer, long source, long destination, long bytes, long signalOffset, long signalValue) {
            String now = peer == 2 ? fault : "none";
            if (now.equals("stall") && signalValue == TRIGGER) {
                if (++stalled > request.queueDepth()) {
                    throw new IllegalStateException("the queue was overrun");
                }
            } else if (now.equals("break") && signalValue == TRIGGER) {
                request.faults().linkLost(peer, "the cable was pulled", null);
            } else if (!now.equals("drop")) {
                working.put(
                        peer,
                        source,
                        destination,
                        now.equals("truncate") ? bytes - 1 : bytes,
                        signalOffset,
                        signalValue);
            }
        }

        @Override
        public int pending(int peer) {
            return peer == 2 ? stalled : 0;
        }

        @Override
        public boolean progress() {
            return false;
        }

        @Override
        public void close() {
            working.close();
        }
    }
}
