package io.ep4j.internal.runtime;

import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.Islands;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * What a call queue is built from: its memory, which the group owns, and what it shares with the rank's other queues.
 *
 * @param index the queue's number, which is also the number of its outbox and of its part of the staging
 * @param windows for each rank of the island, the address at which this rank has mapped that rank's window
 * @param scratch the address of the queue's private device memory
 * @param host {@link KernelStatus#bytesFor} bytes of host memory, for the kernel arguments and the status
 * @param network null in a group of one island, as {@code remotePeers} is
 */
public record QueueContext(
        int rank,
        int index,
        Device device,
        GroupLayout groupLayout,
        LaunchConfig launch,
        FailureState failure,
        LaunchTracker launches,
        Map<Integer, Long> windows,
        long scratch,
        Memory host,
        @Nullable Network network,
        @Nullable RemotePeers remotePeers) {
    /** Returns the address of this rank's own window. */
    public long window() {
        return windowOf(rank);
    }

    /** Returns the address of a rank's window, or 0 for a rank of another island. */
    public long windowOf(int peer) {
        return windows.getOrDefault(peer, 0L);
    }

    /** Returns the address of the queue's part of the staging, or 0 in a group of one island. */
    public long staging() {
        return network == null ? 0 : network.staging().address() + groupLayout.stagingOffset(index);
    }

    /** Returns the address of the queue's part of a rank's staging if that rank's link is mapped, and otherwise 0. */
    public long mappedStagingOf(int peer) {
        long whole = remotePeers == null ? 0 : remotePeers.mappedStaging(peer);
        return whole == 0 ? 0 : whole + groupLayout.stagingOffset(index);
    }

    /** Returns whether two ranks can reach each other, in their island or over a link. */
    public boolean connects(int first, int second) {
        return remotePeers == null || remotePeers.connects(first, second);
    }

    /**
     * Returns whether this queue's announcements reach other islands through gateways, which relay them. A lane that
     * also has the low-latency protocol announces straight to every rank, so that ranks that differ in their protocol see
     * each other's calls. The collectives do so wherever all links exist, which saves a hop.
     */
    public boolean relaysToIsland() {
        return remotePeers != null
                && groupLayout.islands.maxIslandRanks() > 1
                && (index < groupLayout.collectivesIndex()
                        ? groupLayout.lowLatency.maxTokens() == 0
                        : remotePeers.gatewaysOnly());
    }

    /** Returns the rank from which this rank gets a source's announcements: the source itself, or a gateway. */
    int announcerOf(int source) {
        Islands islands = groupLayout.islands;
        boolean relayed =
                relaysToIsland() && !islands.sameIsland(rank, source) && !islands.hasGatewayLink(rank, source);
        return relayed ? islands.gateway(source, islands.islandOf(rank)) : source;
    }

    /** Returns whether a kernel's puts leave only after the kernel has ended. */
    public boolean drainsOnStream() {
        return network != null && network.drainsOnStream();
    }

    /**
     * Sends the puts that the last kernel posted, on a network that does not poll the outbox. See {@link
     * Network#drain}.
     */
    public void drainOutbox(boolean complete, long stream) {
        try {
            if (network != null) {
                network.drain(index, complete, stream);
            }
        } catch (RuntimeException e) {
            throw failure.explain(e);
        }
    }
}
