package io.ep4j.internal.collectives;

import com.google.common.primitives.Ints;
import io.ep4j.DataType;
import io.ep4j.Reduction;
import io.ep4j.internal.abi.CallField;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.ErrorField;
import io.ep4j.internal.abi.Kernel;
import io.ep4j.internal.abi.KernelSizes;
import io.ep4j.internal.abi.LaneField;
import io.ep4j.internal.abi.MoveField;
import io.ep4j.internal.abi.MoveSource;
import io.ep4j.internal.abi.MoveTarget;
import io.ep4j.internal.abi.ProtocolField;
import io.ep4j.internal.abi.RoundField;
import io.ep4j.internal.abi.RoundPeerField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.CollectiveLayout;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.Islands;
import io.ep4j.internal.runtime.CallTracker;
import io.ep4j.internal.runtime.KernelArgs;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.internal.runtime.QueueContext;
import io.ep4j.internal.runtime.ScratchImage;
import io.ep4j.spi.Device;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Launches the rounds of a collective. In a round, a rank {@link #publish copies} data into its buffers, announces the
 * round, waits for every rank's announcement, and then {@link #collect copies or reduces} data out of its peers' buffers.
 * A round is one launch, unless it has too many moves or must announce separately.
 */
public final class RoundLauncher {
    // The roles that a rank of another island can have, for put().
    /** Every rank of another island has this role. */
    static final int ALL_REMOTE = 1;

    /** The rank is this rank's gateway in its island. */
    static final int OWN_GATEWAYS = 2;

    /** The rank uses this rank as its gateway. */
    static final int GATEWAY_SOURCES = 4;

    // A launch gets a block for each BYTES_PER_BLOCK that it moves, and a warp for each piece that a block moves.
    private static final int BYTES_PER_BLOCK = 4 << 10;
    private static final int MAX_WARPS = 32;
    private static final int MIN_WARPS = 4;
    private static final int MAX_GPU_PIECE_BYTES = 16 << 10;
    private static final int CPU_PIECE_BYTES = 1 << 20;

    /** An output of this size would not be in cache when it is read, so it is written past the cache. */
    private static final long MIN_STREAMED_BYTES = 8L << 20;

    // A block of SMALL_ALL_REDUCE has this many threads, and a piece is one vector for each thread of a warp.
    private static final int SMALL_THREADS = 512;
    private static final int VECTOR_BYTES = 16;
    private static final int SMALL_PIECE_BYTES = 32 * VECTOR_BYTES;

    private final KernelArgs args;
    private final Struct<RoundField> round;
    private final List<Struct<MoveField>> moves = new ArrayList<>();
    private final QueueContext queue;
    private final Device device;
    private final LaunchConfig launch;
    private final CallTracker tracker;
    private final int maxBlocks;

    private long stream;
    private boolean firstRound;
    private boolean announced;
    private boolean awaited;
    private int publishMoves;
    private int moveCount;
    private long publishedBytes;
    private long collectedBytes;

    /** Writes the fixed kernel arguments, and the tables in scratch memory that is still zero. */
    RoundLauncher(QueueContext queue, @Nullable QueueContext channels, CallTracker tracker, long stream) {
        launch = queue.launch();
        this.tracker = tracker;
        GroupLayout groupLayout = queue.groupLayout();
        maxBlocks = Math.min(launch.collectiveBlocks(), CollectiveLayout.MAX_BLOCKS);
        this.queue = queue;
        device = queue.device();
        args = new KernelArgs(0, queue);
        ByteBuffer bytes = queue.host().view(0, KernelSizes.ROUND_ARGS_BYTES);
        round = new Struct<>(bytes, KernelSizes.ARGS_BYTES);
        for (int i = 0; i < RoundField.MAX_MOVES; i++) {
            moves.add(new Struct<>(
                    bytes,
                    KernelSizes.ARGS_BYTES + Struct.sizeOf(RoundField.class) + i * Struct.sizeOf(MoveField.class)));
        }
        CollectiveLayout layout = groupLayout.collectives();

        args.call.set(CallField.KIND, CallKind.COLLECTIVE);
        args.lane.set(LaneField.TABLE_BYTES, layout.scratchBytes());
        args.lane.set(LaneField.SIGNALS_PER_RANK, groupLayout.islands.count() == 1 ? maxBlocks : 1);
        args.lane.set(LaneField.ANNOUNCEMENTS_AT, layout.announcementsAt);
        args.lane.set(LaneField.ANNOUNCEMENT_BYTES, ErrorField.REPORT_BYTES);
        round.set(RoundField.BUFFER_STRIDE, layout.bufferBytes);
        round.set(RoundField.SEGMENT_BYTES, layout.segmentBytes);
        round.set(RoundField.ISLANDS, groupLayout.islands.count());
        round.set(RoundField.ROUND_PEERS, queue.scratch() + layout.roundPeersAt);
        writeTables(groupLayout, channels).upload(stream);
    }

    private ScratchImage writeTables(GroupLayout groupLayout, @Nullable QueueContext channels) {
        CollectiveLayout layout = groupLayout.collectives();
        Islands islands = groupLayout.islands;
        int rank = queue.rank();
        ScratchImage tables = new ScratchImage(queue, 0, layout.scratchBytes());
        // The island is listed in rank order, so that every rank adds the operands of a sum in the same order.
        tables.writeRankOrder(layout.rankOrderAt, Ints.toArray(islands.islandMembers(rank)), args.lane);
        for (int peer : islands.ranksAfter(rank, false)) {
            int roles = ALL_REMOTE
                    | (islands.isGatewayFor(peer, rank) ? OWN_GATEWAYS : 0)
                    | (islands.isGatewayFor(rank, peer) ? GATEWAY_SOURCES : 0);
            tables.entry(RoundPeerField.class, layout.roundPeersAt, peer).set(RoundPeerField.ROLES, roles);
        }
        if (channels != null) {
            channels.windows()
                    .forEach((peer, window) -> tables.entry(RoundPeerField.class, layout.roundPeersAt, peer)
                            .set(RoundPeerField.CHANNEL_WINDOW, window));
        }
        args.protocol.set(ProtocolField.PEERS, tables.writePeers(layout.peersAt, new int[islands.ranks()]));
        return tables;
    }

    /** Starts a call, and its first round. */
    void begin(long onStream, int sequence, int signature, DataType type, long outputBytes, @Nullable String error) {
        stream = onStream;
        args.beginCall(sequence, signature, error);
        round.set(RoundField.ELEMENT_TYPE, type);
        reduceBy(Reduction.SUM);
        round.set(RoundField.STREAMS_OUTPUT, outputBytes >= MIN_STREAMED_BYTES);
        firstRound = true;
        reset();
    }

    /** Sets what this call's reductions compute, which is the sum until then. */
    void reduceBy(Reduction reduction) {
        round.set(RoundField.TAKES_EXTREMUM, reduction != Reduction.SUM);
        round.set(RoundField.TAKES_MINIMUM, reduction == Reduction.MIN);
    }

    /**
     * Adds data to this round's announcement to each rank p that has one of these roles. The data is the bytes of the
     * staging at {@code from + p × stride}. No put copies data over a mapped link, so the caller must write that data
     * at its destination, or read it at its source.
     */
    void put(int roles, long from, long stride, long to, long bytes) {
        round.set(RoundField.PUT_ROLES, roles);
        round.set(RoundField.PUT_FROM, from);
        round.set(RoundField.PUT_STRIDE, stride);
        round.set(RoundField.PUT_TO, to);
        round.set(RoundField.PUT_BYTES, bytes);
    }

    /**
     * Does {@link #put} with a range of its own for each rank of another island.
     *
     * @param table an address in this rank's first buffer; see {@link RoundField#PUT_TABLE}
     * @param unit the bytes in which the table counts
     */
    void putByTable(long table, long from, long to, long unit) {
        put(ALL_REMOTE, from, unit, to, 0);
        round.set(RoundField.PUT_TABLE, table);
    }

    /**
     * Declares that this round, in one island, publishes one range and collects the reduction of that same range. Each block
     * then waits only for the same block of its peers.
     */
    void pairBlocks() {
        round.set(RoundField.PAIRED, true);
    }

    /** Copies the caller's bytes into this round's buffer, before the announcement. */
    void publish(long from, long to, long bytes) {
        addBeforeAnnouncement(MoveSource.CALLER, from, to, bytes);
    }

    /** Writes a value to some 64-bit words of this round's buffer, before the announcement. */
    void publishWords(long value, long to, int words) {
        addBeforeAnnouncement(MoveSource.CONSTANT, value, to, (long) words * Long.BYTES);
    }

    private void addBeforeAnnouncement(MoveSource source, long from, long to, long bytes) {
        if (moveCount == RoundField.MAX_MOVES) {
            launch(false, false, false);
        }
        add(source, from, MoveTarget.THIS_BUFFER, to, bytes);
        publishMoves = moveCount;
        publishedBytes += bytes;
    }

    /** Copies or reduces bytes, after every rank's announcement has arrived. */
    void collect(MoveSource source, long from, MoveTarget target, long to, long bytes) {
        announceSeparately();
        if (moveCount == RoundField.MAX_MOVES) {
            launch(!announced, true, false);
        }
        add(source, from, target, to, bytes);
        collectedBytes += bytes;
    }

    /**
     * Returns whether {@link #reduceIsland} reads this rank's operand from the input rather than from the buffer. A CPU
     * does, because two cores that read the same freshly written cache line delay each other. A GPU does not, because
     * its buffer is aligned and the input may not be.
     */
    boolean reducesOwnInput() {
        return !device.asynchronous();
    }

    /** Collects the reduction of the island's buffers at an offset. This rank's operand is also at {@code input}. */
    void reduceIsland(long offset, long input, MoveTarget target, long to, long bytes) {
        collect(MoveSource.ISLAND_REDUCTION, offset, target, to, bytes);
        if (bytes > 0 && reducesOwnInput()) {
            moves.get(moveCount - 1).set(MoveField.OWN_OPERAND, input);
        }
    }

    /** Ends a round, and starts the next unless it was the call's last. */
    void end(boolean last) {
        announceSeparately();
        launch(!announced, true, last);
        firstRound = false;
        reset();
    }

    /** Announces in a separate launch, if an outbox drain or a lockstep barrier must come before the wait. */
    private void announceSeparately() {
        Runnable barrier = launch.lockstep();
        if (announced || (barrier == null && !queue.drainsOnStream())) {
            return;
        }
        launch(true, false, false);
        queue.drainOutbox(false, stream);
        if (barrier != null) {
            lockstepBarrier(barrier);
            if (queue.network() != null) {
                round.set(RoundField.RELAYS, true);
                launch(false, false, false);
                lockstepBarrier(barrier);
            }
        }
    }

    private void lockstepBarrier(Runnable barrier) {
        device.synchronize(stream, launch.hostTimeout());
        // A rank that rejected the call has returned after one round, and would not come to the barrier.
        if (!tracker.hasNewRejection()) {
            barrier.run();
        }
    }

    private void add(MoveSource source, long from, MoveTarget target, long to, long bytes) {
        if (bytes > 0) {
            Struct<MoveField> move = moves.get(moveCount++);
            move.set(MoveField.SOURCE, source);
            move.set(MoveField.FROM, from);
            move.set(MoveField.OWN_OPERAND, 0);
            move.set(MoveField.TARGET, target);
            move.set(MoveField.TO, to);
            move.set(MoveField.BYTES, bytes);
        }
    }

    private void launch(boolean announces, boolean awaits, boolean last) {
        long bytes = Math.max(publishedBytes, collectedBytes);
        int blocks = (int) Math.max(1, Math.min(maxBlocks, bytes / BYTES_PER_BLOCK));
        long piece = Math.max(
                CollectiveLayout.ALIGNMENT,
                Math.min(MAX_GPU_PIECE_BYTES, Long.highestOneBit(bytes / blocks / MAX_WARPS)));
        round.set(RoundField.PIECE_BYTES, device.asynchronous() ? piece : CPU_PIECE_BYTES);
        round.set(RoundField.WARPS, Math.max(MIN_WARPS, Math.min(MAX_WARPS, bytes / blocks / piece)));
        round.set(RoundField.FIRST_ROUND, firstRound);
        round.set(RoundField.REPORTS_REJECTION, firstRound && awaits && !awaited);
        round.set(RoundField.ANNOUNCED, announced);
        round.set(RoundField.ANNOUNCES, announces);
        round.set(RoundField.AWAITS, awaits);
        if (awaits && !awaited && launch.lockstep() == null) {
            round.set(RoundField.RELAYS, queue.network() != null);
        }
        round.set(RoundField.MOVES_BEFORE_ANNOUNCEMENT, publishMoves);
        round.set(RoundField.MOVE_COUNT, moveCount);
        args.call.set(CallField.LAST_LAUNCH, last);
        Kernel general = queue.network() == null ? Kernel.ISLAND_COLLECTIVE_ROUND : Kernel.COLLECTIVE_ROUND;
        args.launch(isSmallAllReduce(last, blocks) ? Kernel.SMALL_ALL_REDUCE : general, blocks, stream);
        round.set(RoundField.RELAYS, false);
        announced |= announces;
        awaited |= awaits;
        clearMoves();
    }

    /** The conditions here are the assumptions of {@code cuda/small_all_reduce.cuh}. */
    private boolean isSmallAllReduce(boolean last, int blocks) {
        if (!firstRound || !last || announced || round.get(RoundField.PAIRED) == 0 || moveCount != 2) {
            return false;
        }
        long input = moves.get(0).get(MoveField.FROM);
        return round.get(RoundField.PIECE_BYTES) == SMALL_PIECE_BYTES
                && collectedBytes <= (long) blocks * SMALL_THREADS * VECTOR_BYTES
                && queue.groupLayout().islands.ranks() <= SMALL_THREADS
                && (input | collectedBytes) % VECTOR_BYTES == 0
                && round.get(RoundField.TAKES_EXTREMUM) == 0
                && !args.rejects();
    }

    private void reset() {
        announced = false;
        awaited = false;
        round.set(RoundField.PUT_ROLES, 0);
        round.set(RoundField.PUT_TABLE, 0);
        round.set(RoundField.PAIRED, false);
        clearMoves();
    }

    private void clearMoves() {
        publishMoves = 0;
        moveCount = 0;
        publishedBytes = 0;
        collectedBytes = 0;
    }
}
