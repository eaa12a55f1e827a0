package io.ep4j.internal.collectives;

import io.ep4j.internal.abi.MoveField.MoveSource;
import io.ep4j.internal.abi.MoveField.MoveTarget;
import io.ep4j.internal.layout.CollectiveLayout;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.Islands;
import io.ep4j.internal.layout.OffsetAllocator;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.spi.Network;
import java.util.stream.IntStream;

/**
 * The collectives as rounds. Inside an island each rank reads its peers' buffers. Across islands a sum is made in each
 * island first, and a gathered part crosses once for each island, both through the gateways that dispatch uses.
 */
final class CollectiveSchedule {
    /** Up to this many bytes read by a rank, a second round would cost more than it saves. */
    private static final long ONE_ROUND_READS = 1 << 20;

    /** From this many bytes on, two CPU ranks gain more by halving the sum than its last round costs. */
    private static final long FEWEST_HALVED = 16 << 10;

    /** A half is summed in pieces that are still in cache when they are copied out. */
    private static final long HALF_PIECE = 64 << 10;

    private static final long LARGEST_MOVE = 1 << 30;

    private final RoundLauncher rounds;
    private final Islands islands;
    private final CollectiveLayout layout;
    private final int rank;
    private final int ranks;
    private final long slot;
    private final boolean networked;
    private final int[] served;
    private final RankParts chunk;

    /** For each rank, the first buffer of the rank of this island that holds its gathered part: itself, or its gateway. */
    private final long[] holders;

    private final long outgoing;
    private final long incoming;

    CollectiveSchedule(RoundLauncher rounds, GroupLayout groupLayout, QueueMemory memory) {
        this.rounds = rounds;
        islands = groupLayout.islands;
        layout = groupLayout.collectives();
        rank = memory.rank();
        ranks = islands.ranks();
        slot = layout.segmentBytes;
        served = IntStream.range(0, ranks)
                .filter(peer -> islands.isGatewayFor(rank, peer))
                .toArray();
        chunk = new RankParts(ranks);
        holders = IntStream.range(0, ranks)
                .mapToLong(peer -> memory.windowOf(islands.gateway(peer, islands.islandOf(rank))) + layout.buffersAt)
                .toArray();
        Network network = memory.network();
        networked = network != null;
        long staging = network == null ? 0 : network.staging().address() + groupLayout.stagingOffset(memory.index());
        outgoing = staging + layout.buffersAt;
        incoming = staging + layout.incomingAt;
    }

    /** Returns whether every rank would sum all of an all-reduce for itself. */
    boolean sumsInOneRound(long bytes) {
        return !networked && (ranks <= 2 || bytes <= ONE_ROUND_READS / ranks);
    }

    /** Returns whether {@link #allReduceInHalves} serves this group, and is the faster at this size. */
    boolean sumsInHalves(long bytes) {
        return !networked && ranks == 2 && rounds.sumsOwnInput() && bytes >= FEWEST_HALVED;
    }

    /**
     * Each of two CPU ranks sums half of a chunk, over the term in its peer's buffer, where the peer finds it a round
     * later. A core so writes only cache lines that it has just read, which matters most where the two share no cache.
     */
    void allReduceInHalves(long input, MoveTarget target, long output, long bytes) {
        int peer = 1 - rank;
        long owedAt = 0;
        long owed = 0;
        for (long done = 0; done < bytes; done += 2 * layout.bufferBytes) {
            long length = Math.min(2 * layout.bufferBytes, bytes - done);
            chunk.cut(length, OffsetAllocator.roundUp(OffsetAllocator.divideUp(length, 2), CollectiveLayout.ALIGNMENT));
            long given = chunk.length(peer, 0, layout.bufferBytes);
            long kept = chunk.length(rank, 0, layout.bufferBytes);
            rounds.publish(input + done + chunk.start(peer), holders[rank], given);
            for (long at = 0; at < kept; at += HALF_PIECE) {
                long piece = Math.min(HALF_PIECE, kept - at);
                long own = done + chunk.start(rank) + at;
                rounds.sumIsland(layout.buffersAt + at, input + own, MoveTarget.THIS_BUFFER, holders[peer] + at, piece);
                rounds.collect(MoveSource.BUFFER, holders[peer] + at, target, output + own, piece);
            }
            rounds.collect(MoveSource.PREVIOUS_BUFFER, holders[rank], target, output + owedAt, owed);
            rounds.end(false);
            owedAt = done + chunk.start(peer);
            owed = given;
        }
        rounds.collect(MoveSource.PREVIOUS_BUFFER, holders[rank], target, output + owedAt, owed);
        rounds.end(true);
    }

    /** Each rank sums everything. */
    void allReduceWhole(long input, MoveTarget target, long output, long bytes) {
        long done = 0;
        do {
            long length = Math.min(layout.bufferBytes, bytes - done);
            rounds.pair();
            rounds.publish(input + done, holders[rank], length);
            rounds.sumIsland(layout.buffersAt, input + done, target, output + done, length);
            done += length;
            rounds.end(done == bytes);
        } while (done < bytes);
    }

    /** Each rank sums everything from the channel windows. A second round tells it when its own input is free again. */
    void allReduceWholeInWindow(long offset, long output, long bytes) {
        for (long done = 0; done < bytes; done += LARGEST_MOVE) {
            rounds.collect(
                    MoveSource.CHANNEL_WINDOW_SUM,
                    offset + done,
                    MoveTarget.OUTPUT,
                    output + done,
                    Math.min(LARGEST_MOVE, bytes - done));
        }
        rounds.end(false);
        rounds.end(true);
    }

    /**
     * Each rank sums a part, and all gather the parts.
     *
     * @param windowOffset where the input is in every rank's channel window, or -1
     */
    void allReduceInParts(long input, long windowOffset, MoveTarget target, long output, long bytes) {
        long done = 0;
        do {
            long length = Math.min(layout.bufferBytes, bytes - done);
            chunk.cut(
                    length,
                    OffsetAllocator.roundUp(OffsetAllocator.divideUp(length, ranks), CollectiveLayout.ALIGNMENT));
            if (windowOffset < 0) {
                reduce(input + done, chunk, 0, MoveTarget.NEXT_BUFFER, gatherSource());
            } else {
                long from = windowOffset + done + chunk.start(rank);
                rounds.collect(
                        MoveSource.CHANNEL_WINDOW_SUM,
                        from,
                        MoveTarget.NEXT_BUFFER,
                        gatherSource(),
                        chunk.length(rank, 0, slot));
            }
            rounds.end(false);
            gather(chunk, 0, slot, target, output + done);
            done += length;
            rounds.end(done == bytes);
        } while (done < bytes);
    }

    void allGather(long input, RankParts parts, long output) {
        long most = networked ? slot : layout.bufferBytes;
        long done = 0;
        do {
            rounds.publish(input + done, gatherSource(), parts.length(rank, done, most));
            gather(parts, done, most, MoveTarget.OUTPUT, output);
            done += most;
            rounds.end(done >= parts.longest());
        } while (done < parts.longest());
    }

    void reduceScatter(long input, RankParts parts, long output) {
        long done = 0;
        do {
            reduce(input, parts, done, MoveTarget.OUTPUT, output + done);
            done += slot;
            rounds.end(done >= parts.longest());
        } while (done < parts.longest());
    }

    /**
     * Exchanges parts.
     *
     * @param longest the longest part between any two ranks
     */
    void allToAll(long input, RankParts sent, long output, RankParts received, long longest) {
        long done = 0;
        do {
            rounds.put(
                    RoundLauncher.EVERYONE,
                    layout.buffersAt,
                    slot,
                    layout.incomingAt + rank * slot,
                    putBytes(sent, done));
            for (int peer = 0; peer < ranks; peer++) {
                long buffer = islands.sameIsland(rank, peer) ? holders[rank] : outgoing;
                rounds.publish(input + sent.start(peer) + done, buffer + peer * slot, sent.length(peer, done, slot));
            }
            for (int step = 0; step < ranks; step++) {
                int peer = (rank + step) % ranks;
                long from = islands.sameIsland(rank, peer) ? holders[peer] + rank * slot : incoming + peer * slot;
                rounds.collect(
                        MoveSource.BUFFER,
                        from,
                        MoveTarget.OUTPUT,
                        output + received.start(peer) + done,
                        received.length(peer, done, slot));
            }
            done += slot;
            rounds.end(done >= longest);
        } while (done < longest);
    }

    /** Sums a slot's worth of each part, from {@code done} on, at the part's rank. The caller ends the last round. */
    private void reduce(long input, RankParts parts, long done, MoveTarget target, long to) {
        for (int peer = 0; peer < ranks; peer++) {
            if (peer != rank || !rounds.sumsOwnInput()) {
                rounds.publish(
                        input + parts.start(peer) + done, holders[rank] + peer * slot, parts.length(peer, done, slot));
            }
        }
        long own = layout.buffersAt + rank * slot;
        long ownInput = input + parts.start(rank) + done;
        long length = parts.length(rank, done, slot);
        if (!networked) {
            rounds.sumIsland(own, ownInput, target, to, length);
            return;
        }
        long homeSlot = islands.islandOf(rank) * slot;
        rounds.sumIsland(own, ownInput, MoveTarget.NEXT_BUFFER, incoming + homeSlot, length);
        for (int peer : served) {
            rounds.collect(
                    MoveSource.ISLAND_SUM,
                    layout.buffersAt + peer * slot,
                    MoveTarget.NEXT_BUFFER,
                    outgoing + peer * slot,
                    parts.length(peer, done, slot));
        }
        rounds.end(false);
        rounds.put(RoundLauncher.SERVED, layout.buffersAt, slot, layout.incomingAt + homeSlot, putBytes(parts, done));
        rounds.collect(MoveSource.GATEWAY_SUM, layout.incomingAt, target, to, length);
    }

    /** Gathers what each rank has at its {@link #gatherSource}. The caller ends the last round. */
    private void gather(RankParts parts, long done, long most, MoveTarget target, long output) {
        if (networked) {
            long length = parts.length(rank, done, most);
            rounds.put(RoundLauncher.GATEWAYS, layout.buffersAt, 0, layout.incomingAt + rank * slot, length);
            rounds.collect(MoveSource.BUFFER, outgoing, MoveTarget.NEXT_BUFFER, holders[rank] + rank * slot, length);
            for (int peer : served) {
                rounds.collect(
                        MoveSource.BUFFER,
                        incoming + peer * slot,
                        MoveTarget.NEXT_BUFFER,
                        holders[rank] + peer * slot,
                        parts.length(peer, done, most));
            }
            rounds.end(false);
        }
        // Each rank starts with its own part, so that they do not all read the same peer at once.
        for (int step = 0; step < ranks; step++) {
            int peer = (rank + step) % ranks;
            rounds.collect(
                    MoveSource.BUFFER,
                    holders[peer] + (networked ? peer * slot : 0),
                    target,
                    output + parts.start(peer) + done,
                    parts.length(peer, done, most));
        }
    }

    private long gatherSource() {
        return networked ? outgoing : holders[rank];
    }

    /** A round's puts are all of one length: that of the longest part. */
    private long putBytes(RankParts parts, long done) {
        return Math.max(0, Math.min(slot, parts.longest() - done));
    }
}
