package io.ep4j.internal.group;

import com.google.inject.Inject;
import com.google.inject.Singleton;
import io.ep4j.internal.layout.ChannelLayout;
import io.ep4j.internal.layout.CollectiveLayout;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.preflight.RankContext;
import io.ep4j.internal.runtime.KernelStatus;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import io.ep4j.spi.PeerBackend;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * Allocates the memory of each call queue, and maps the queue's windows across the island. Every rank calls each
 * method, in the same order.
 */
@Singleton
final class QueueMemoryAllocator {
    private final RankContext context;
    private final GroupLayout groupLayout;
    private final PeerBackend peers;
    private final @Nullable Network network;
    private final ResourceStack resources;
    private final Device device;

    @Inject
    QueueMemoryAllocator(
            RankContext context,
            GroupLayout groupLayout,
            PeerBackend peers,
            Optional<Network> network,
            ResourceStack resources) {
        this.context = context;
        this.groupLayout = groupLayout;
        this.peers = peers;
        this.network = network.orElse(null);
        this.resources = resources;
        device = context.device();
    }

    QueueMemory forLane(int index) {
        return queueMemory(window(groupLayout.windowBytes()), 0, groupLayout.scratchBytes(), index);
    }

    QueueMemory forCollectives() {
        CollectiveLayout layout = groupLayout.collectives();
        return queueMemory(window(layout.windowBytes()), 0, layout.scratchBytes(), groupLayout.collectivesIndex());
    }

    QueueMemory forChannels() {
        ChannelLayout layout = groupLayout.channels();
        int index = groupLayout.channelsIndex();
        if (network != null && network.mapsStaging()) {
            Network mapper = network;
            Map<Integer, Long> windows = new HashMap<>();
            context.rendezvous()
                    .runOnAll(
                            "map its island's staging",
                            () -> groupLayout
                                    .islands()
                                    .islandMembers(context.rendezvous().rank())
                                    .forEach(peer -> windows.put(
                                            peer, mapper.stagingOf(peer) + groupLayout.stagingOffset(index))));
            return queueMemory(windows, layout.scratchBytes(), index);
        }
        return network == null
                ? queueMemory(window(layout.windowBytes()), 0, layout.scratchBytes(), index)
                : queueMemory(network.staging(), groupLayout.stagingOffset(index), layout.scratchBytes(), index);
    }

    private Memory window(long bytes) {
        Memory.Sharing sharing = context.oneProcess() ? Memory.Sharing.THREADS : Memory.Sharing.PROCESSES;
        return context.rendezvous()
                .callOnAll("allocate its window", () -> resources.own(device.allocate(bytes, sharing)));
    }

    /**
     * Maps each island rank's copy of some memory, in which the window starts at this offset, and allocates the rest.
     */
    private QueueMemory queueMemory(Memory shared, long offset, long scratchBytes, int index) {
        int rank = context.rendezvous().rank();
        List<Integer> island = groupLayout.islands().islandMembers(rank);
        List<Memory> mapped = peers.map(context.rendezvous(), island, device, shared);
        Map<Integer, Long> windows = new HashMap<>();
        for (int i = 0; i < island.size(); i++) {
            windows.put(island.get(i), resources.own(mapped.get(i)).address() + offset);
        }
        return queueMemory(windows, scratchBytes, index);
    }

    private QueueMemory queueMemory(Map<Integer, Long> windows, long scratchBytes, int index) {
        int rank = context.rendezvous().rank();
        return context.rendezvous().callOnAll("allocate its routing tables", () -> {
            Memory scratch = resources.own(device.allocate(scratchBytes, Memory.Sharing.THREADS));
            Memory host = resources.own(device.allocateHost(
                    KernelStatus.bytesFor(groupLayout.islands().ranks()), Memory.Sharing.THREADS));
            return new QueueMemory(rank, device, windows, scratch.address(), host, network, index);
        });
    }
}
