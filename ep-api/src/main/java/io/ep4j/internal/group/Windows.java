package io.ep4j.internal.group;

import com.google.inject.Inject;
import com.google.inject.Singleton;
import io.ep4j.internal.preflight.Admission;
import io.ep4j.internal.protocol.ChannelLayout;
import io.ep4j.internal.protocol.CollectiveLayout;
import io.ep4j.internal.protocol.Geometry;
import io.ep4j.internal.protocol.LaneMemory;
import io.ep4j.internal.protocol.Mailbox;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import io.ep4j.spi.PeerBackend;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Allocates the memory of lanes, collectives and channels, and maps their windows across the island. Every call is collective. */
@Singleton
final class Windows {
    private final Admission admission;
    private final Geometry geometry;
    private final PeerBackend peers;
    private final @Nullable Network network;
    private final Resources resources;
    private final Device device;

    @Inject
    Windows(Admission admission, Geometry geometry, PeerBackend peers, Optional<Network> network, Resources resources) {
        this.admission = admission;
        this.geometry = geometry;
        this.peers = peers;
        this.network = network.orElse(null);
        this.resources = resources;
        device = admission.device();
    }

    LaneMemory forLane(int index) {
        return around(window(geometry.windowBytes()), 0, geometry.scratchBytes(), index);
    }

    LaneMemory forCollectives() {
        CollectiveLayout layout = geometry.collectives();
        return around(window(layout.windowBytes()), 0, layout.scratchBytes(), geometry.collectivesIndex());
    }

    LaneMemory forChannels() {
        ChannelLayout layout = geometry.channels();
        int index = geometry.channelsIndex();
        if (network != null && network.mapsStaging()) {
            Network mapper = network;
            Map<Integer, Long> windows = new HashMap<>();
            Together.make(admission, "map its island's staging", () -> {
                geometry.islands()
                        .around(admission.rendezvous().rank())
                        .forEach(peer -> windows.put(peer, mapper.stagingOf(peer) + geometry.stagingOffset(index)));
                return windows;
            });
            return around(windows, layout.scratchBytes(), index);
        }
        return network == null
                ? around(window(layout.windowBytes()), 0, layout.scratchBytes(), index)
                : around(network.staging(), geometry.stagingOffset(index), layout.scratchBytes(), index);
    }

    private Memory window(long bytes) {
        Memory.Sharing sharing = admission.oneProcess() ? Memory.Sharing.THREADS : Memory.Sharing.PROCESSES;
        return Together.make(admission, "allocate its window", () -> resources.own(device.allocate(bytes, sharing)));
    }

    /** Builds the rest around a window that starts at this offset of each rank's memory. */
    private LaneMemory around(Memory shared, long offset, long scratchBytes, int index) {
        int rank = admission.rendezvous().rank();
        List<Integer> island = geometry.islands().around(rank);
        List<Memory> mapped = peers.map(admission.rendezvous(), island, device, shared);
        Map<Integer, Long> windows = new HashMap<>();
        for (int i = 0; i < island.size(); i++) {
            windows.put(island.get(i), resources.own(mapped.get(i)).address() + offset);
        }
        return around(windows, scratchBytes, index);
    }

    private LaneMemory around(Map<Integer, Long> windows, long scratchBytes, int index) {
        int rank = admission.rendezvous().rank();
        return Together.make(admission, "allocate its routing tables", () -> {
            Memory scratch = resources.own(device.allocate(scratchBytes, Memory.Sharing.THREADS));
            Memory host = resources.own(
                    device.allocateHost(Mailbox.bytesFor(geometry.islands().ranks()), Memory.Sharing.THREADS));
            return new LaneMemory(rank, device, windows, scratch.address(), host, network, index);
        });
    }
}
