package io.ep4j.internal.nvlink;

import io.ep4j.SetupException;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.PeerBackend;
import io.ep4j.spi.Rendezvous;
import java.util.ArrayList;
import java.util.List;

/** Maps an island's windows into each of its ranks, by passing the device's own handles over the rendezvous. */
public final class NvlinkBackend implements PeerBackend {
    @Override
    public String name() {
        return "nvlink";
    }

    @Override
    public int autoPriority() {
        return 100;
    }

    /** Whether a pair of ranks has peer memory is the preflight's question; this needs nothing besides. */
    @Override
    public Availability probe() {
        return Availability.yes();
    }

    @Override
    public List<Memory> map(Rendezvous rendezvous, List<Integer> island, Device device, Memory mine) {
        List<byte[]> handles = rendezvous.agree("export its window", mine::export);
        List<Memory> mapped = new ArrayList<>();
        try {
            rendezvous.agree("map its island's windows", () -> {
                island.forEach(peer -> mapped.add(attach(device, peer, handles.get(peer))));
                return new byte[0];
            });
        } catch (RuntimeException e) {
            mapped.forEach(Memory::close);
            throw e;
        }
        return mapped;
    }

    private static Memory attach(Device device, int peer, byte[] handle) {
        try {
            return device.attach(handle);
        } catch (RuntimeException e) {
            throw new SetupException("for rank " + peer + "'s, " + e.getMessage(), e);
        }
    }
}
