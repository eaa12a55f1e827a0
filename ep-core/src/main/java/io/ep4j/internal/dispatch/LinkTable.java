package io.ep4j.internal.dispatch;

import io.ep4j.internal.abi.LinkField;
import io.ep4j.internal.abi.PeerField;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.Islands;
import io.ep4j.internal.layout.StagingLayout;
import io.ep4j.internal.runtime.QueueMemory;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Where one rank's records go, and whose it forwards. This is all that sets the two protocols' data paths apart. In
 * throughput a record goes to one gateway in each other island, and the own island gets none. In low latency every
 * rank is its own gateway, also for its island.
 */
public final class LinkTable {
    private record Link(int peer, long localAt, long remoteAt) {}

    private final Islands islands;
    private final int rank;
    private final int[] linkOf;
    private final List<Link> out = new ArrayList<>();
    private final List<Link> in = new ArrayList<>();

    private LinkTable(Islands islands, int rank) {
        this.islands = islands;
        this.rank = rank;
        linkOf = new int[islands.ranks()];
        Arrays.fill(linkOf, -1);
    }

    static LinkTable throughput(GroupLayout groupLayout, int rank) {
        Islands islands = groupLayout.islands;
        StagingLayout staging = groupLayout.staging;
        long area = groupLayout.throughput.areaBytes();
        LinkTable table = new LinkTable(islands, rank);
        int home = islands.islandOf(rank);
        // Each island starts with the one after it, so that they do not all send to the same one first.
        for (int step = 1; step < islands.count(); step++) {
            int gateway = islands.gateway(rank, (home + step) % islands.count());
            islands.islandMembers(gateway).forEach(member -> table.linkOf[member] = table.out.size());
            long remoteAt = staging.throughputInAt + islands.sourcesBelow(gateway, rank) * area;
            table.out.add(new Link(gateway, staging.throughputOutAt + (step - 1) * area, remoteAt));
        }
        for (int source = 0; source < islands.ranks(); source++) {
            if (islands.isGatewayFor(rank, source)) {
                int step = Math.floorMod(home - islands.islandOf(source), islands.count());
                long localAt = staging.throughputInAt + table.in.size() * area;
                table.in.add(new Link(source, localAt, staging.throughputOutAt + (step - 1) * area));
            }
        }
        return table;
    }

    static LinkTable lowLatency(GroupLayout groupLayout, int rank) {
        Islands islands = groupLayout.islands;
        StagingLayout staging = groupLayout.staging;
        long area = groupLayout.lowLatency.areaBytes();
        LinkTable table = new LinkTable(islands, rank);
        for (int peer : ranksAfter(islands, rank, false)) {
            long here = islands.remoteIndex(rank, peer) * area;
            long there = islands.remoteIndex(peer, rank) * area;
            table.linkOf[peer] = table.out.size();
            table.out.add(new Link(peer, staging.lowLatencyOutAt + here, staging.lowLatencyInAt + there));
            table.in.add(new Link(peer, staging.lowLatencyInAt + here, staging.lowLatencyOutAt + there));
        }
        for (int peer : ranksAfter(islands, rank, true)) {
            table.linkOf[peer] = table.out.size();
            table.out.add(new Link(peer, 0, groupLayout.window.inboxAt + islands.positionOf(rank) * area));
            table.in.add(new Link(peer, groupLayout.window.inboxAt + islands.positionOf(peer) * area, 0));
        }
        return table;
    }

    /** Returns the ranks inside or outside a rank's island, going round from the one after it. */
    public static int[] ranksAfter(Islands islands, int rank, boolean inside) {
        return IntStream.rangeClosed(1, islands.ranks())
                .map(step -> (rank + step) % islands.ranks())
                .filter(peer -> islands.sameIsland(rank, peer) == inside)
                .toArray();
    }

    /** Writes the tables at an offset of an image of the scratch memory, and points the step at them. */
    void writeTo(ByteBuffer image, int offset, QueueMemory memory, Struct<StepField> step) {
        int outAt = offset + islands.ranks() * Struct.sizeOf(PeerField.class);
        int inAt = outAt + islands.ranks() * Struct.sizeOf(LinkField.class);
        writePeers(image, offset, memory, linkOf);
        step.set(StepField.PEERS, memory.scratch() + offset);
        step.set(StepField.OUT_LINKS, memory.scratch() + outAt);
        step.set(StepField.OUT_LINK_COUNT, out.size());
        step.set(StepField.OUT_NETWORK_LINKS, writeLinks(image, outAt, out));
        step.set(StepField.IN_LINKS, memory.scratch() + inAt);
        step.set(StepField.IN_LINK_COUNT, in.size());
        step.set(StepField.IN_NETWORK_LINKS, writeLinks(image, inAt, in));
    }

    public static void writePeers(ByteBuffer image, int offset, QueueMemory memory, int[] linkOf) {
        for (int peer = 0; peer < linkOf.length; peer++) {
            Struct<PeerField> entry = new Struct<>(image, offset + peer * Struct.sizeOf(PeerField.class));
            entry.set(PeerField.WINDOW, memory.windowOf(peer));
            entry.set(PeerField.OUT_LINK, linkOf[peer]);
        }
    }

    /** Returns how many of the links cross the network. */
    private long writeLinks(ByteBuffer image, int offset, List<Link> links) {
        for (int i = 0; i < links.size(); i++) {
            Struct<LinkField> entry = new Struct<>(image, offset + i * Struct.sizeOf(LinkField.class));
            entry.set(LinkField.PEER, links.get(i).peer());
            entry.set(LinkField.LOCAL_AT, links.get(i).localAt());
            entry.set(LinkField.REMOTE_AT, links.get(i).remoteAt());
        }
        return links.stream()
                .filter(link -> !islands.sameIsland(rank, link.peer()))
                .count();
    }
}
