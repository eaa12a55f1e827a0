package io.ep4j.internal.preflight;

import io.ep4j.spi.Availability;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.PeerBackend;
import io.ep4j.spi.Rendezvous;
import java.util.ArrayList;
import java.util.List;

/**
 * Stands in for a peer-memory backend when none can run. Each island then has one rank, which maps only its own window.
 */
final class SingleRankPeerBackend implements PeerBackend {
    @Override
    public String name() {
        return "none";
    }

    @Override
    public Availability probe() {
        return Availability.yes();
    }

    /** Attaches the range a second time, because the caller closes the result apart from {@code mine}. */
    @Override
    public List<Memory> map(Rendezvous rendezvous, List<Integer> island, Device device, Memory mine) {
        List<Memory> mapped = new ArrayList<>();
        try {
            rendezvous.runOnAll("map its own window", () -> mapped.add(device.attach(mine.export())));
        } catch (RuntimeException e) {
            mapped.forEach(Memory::close);
            throw e;
        }
        return mapped;
    }
}
