package io.ep4j.internal.nvlink;

import io.ep4j.SetupException;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.PeerBackend;
import io.ep4j.spi.Rendezvous;
import java.util.ArrayList;
import java.util.List;

/**
 * Maps each rank's window into every rank of its island. The ranks exchange the device's own memory handles over the
 * rendezvous, so this backend serves shared memory on the CPU as well as NVLink and PCIe on GPUs.
 */
public final class NvlinkBackend implements PeerBackend {
    @Override
    public String name() {
        return "nvlink";
    }

    @Override
    public int autoPriority() {
        return 100;
    }

    /** This backend needs nothing but the device. The preflight verifies that each pair of ranks has peer memory. */
    @Override
    public Availability probe() {
        return Availability.yes();
    }

    @Override
    public List<Memory> map(Rendezvous rendezvous, List<Integer> island, Device device, Memory mine) {
        List<byte[]> handles = rendezvous.agree("export its window", mine::export);
        List<Memory> mapped = new ArrayList<>();
        try {
            rendezvous.runOnAll(
                    "map its island's windows",
                    () -> island.forEach(peer -> mapped.add(attach(device, peer, handles.get(peer)))));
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
            throw new SetupException("for the window of rank " + peer + ", " + e.getMessage(), e);
        }
    }
}
