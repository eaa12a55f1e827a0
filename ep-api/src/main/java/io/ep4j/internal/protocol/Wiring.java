package io.ep4j.internal.protocol;

import io.ep4j.internal.abi.LinkField;
import io.ep4j.internal.abi.PeerField;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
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
final class Wiring {
    private record Link(int peer, long localAt, long remoteAt) {}

    private final Islands islands;
    private final int rank;
    private final int[] linkOf;
    private final List<Link> out = new ArrayList<>();
    private final List<Link> in = new ArrayList<>();

    private Wiring(Islands islands, int rank) {
        this.islands = islands;
        this.rank = rank;
        linkOf = new int[islands.ranks()];
        Arrays.fill(linkOf, -1);
    }

    static Wiring throughput(Geometry geometry, int rank) {
        Islands islands = geometry.islands;
        StagingLayout staging = geometry.staging;
        long area = geometry.throughput.areaBytes();
        Wiring wiring = new Wiring(islands, rank);
        int home = islands.islandOf(rank);
        // Each island starts with the one after it, so that they do not all send to the same one first.
        for (int step = 1; step < islands.count(); step++) {
            int gateway = islands.gateway(rank, (home + step) % islands.count());
            islands.around(gateway).forEach(member -> wiring.linkOf[member] = wiring.out.size());
            long remoteAt = staging.throughputInAt + islands.sourcesBelow(gateway, rank) * area;
            wiring.out.add(new Link(gateway, staging.throughputOutAt + (step - 1) * area, remoteAt));
        }
        for (int source = 0; source < islands.ranks(); source++) {
            if (islands.serves(rank, source)) {
                int step = Math.floorMod(home - islands.islandOf(source), islands.count());
                long localAt = staging.throughputInAt + wiring.in.size() * area;
                wiring.in.add(new Link(source, localAt, staging.throughputOutAt + (step - 1) * area));
            }
        }
        return wiring;
    }

    static Wiring lowLatency(Geometry geometry, int rank) {
        Islands islands = geometry.islands;
        StagingLayout staging = geometry.staging;
        long area = geometry.decode.areaBytes();
        Wiring wiring = new Wiring(islands, rank);
        for (int peer : ranksAfter(islands, rank, false)) {
            long here = islands.outsiderIndex(rank, peer) * area;
            long there = islands.outsiderIndex(peer, rank) * area;
            wiring.linkOf[peer] = wiring.out.size();
            wiring.out.add(new Link(peer, staging.decodeOutAt + here, staging.decodeInAt + there));
            wiring.in.add(new Link(peer, staging.decodeInAt + here, staging.decodeOutAt + there));
        }
        for (int peer : ranksAfter(islands, rank, true)) {
            wiring.linkOf[peer] = wiring.out.size();
            wiring.out.add(new Link(peer, 0, geometry.window.inboxAt + islands.positionOf(rank) * area));
            wiring.in.add(new Link(peer, geometry.window.inboxAt + islands.positionOf(peer) * area, 0));
        }
        return wiring;
    }

    /** Returns the ranks inside or outside a rank's island, going round from the one after it. */
    static int[] ranksAfter(Islands islands, int rank, boolean inside) {
        return IntStream.rangeClosed(1, islands.ranks())
                .map(step -> (rank + step) % islands.ranks())
                .filter(peer -> islands.together(rank, peer) == inside)
                .toArray();
    }

    /** Writes the tables at an offset of an image of the scratch memory, and points the step at them. */
    void writeTo(ByteBuffer image, int offset, LaneMemory memory, Struct<StepField> step) {
        int outAt = offset + islands.ranks() * Struct.sizeOf(PeerField.class);
        int inAt = outAt + islands.ranks() * Struct.sizeOf(LinkField.class);
        writePeers(image, offset, memory, linkOf);
        step.set(StepField.PEERS, memory.scratch() + offset);
        step.set(StepField.OUT_LINKS, memory.scratch() + outAt);
        step.set(StepField.OUT_COUNT, out.size());
        step.set(StepField.OUT_REMOTE, writeLinks(image, outAt, out));
        step.set(StepField.IN_LINKS, memory.scratch() + inAt);
        step.set(StepField.IN_COUNT, in.size());
        step.set(StepField.IN_REMOTE, writeLinks(image, inAt, in));
    }

    static void writePeers(ByteBuffer image, int offset, LaneMemory memory, int[] linkOf) {
        for (int peer = 0; peer < linkOf.length; peer++) {
            Struct<PeerField> entry = new Struct<>(image, offset + peer * Struct.sizeOf(PeerField.class));
            entry.set(PeerField.WINDOW, memory.windowOf(peer));
            entry.set(PeerField.LINK, linkOf[peer]);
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
                .filter(link -> !islands.together(rank, link.peer()))
                .count();
    }
}
