package io.ep4j.internal.collectives;

import io.ep4j.DataType;
import io.ep4j.internal.abi.ErrorField;
import io.ep4j.internal.abi.Kernel;
import io.ep4j.internal.abi.MoveField;
import io.ep4j.internal.abi.RoundField;
import io.ep4j.internal.abi.RoundPeerField;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.dispatch.LaneSetup;
import io.ep4j.internal.dispatch.LinkTable;
import io.ep4j.internal.layout.CollectiveLayout;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.layout.Islands;
import io.ep4j.internal.runtime.CallTracker;
import io.ep4j.internal.runtime.KernelArgs;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.spi.Device;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Launches the rounds of a collective. In a round a rank {@link #publish publishes} into its buffers, meets every rank,
 * and {@link #collect collects} from theirs. A round is one launch unless it has too many moves.
 */
public final class RoundLauncher {
    /** The roles of a rank of another island: any; this rank's gateway there; one that this rank is the gateway for. */
    static final int EVERYONE = 1;

    static final int GATEWAYS = 2;
    static final int SERVED = 4;

    /** The size of the argument block. */
    public static final int BYTES =
            KernelArgs.BYTES + Struct.sizeOf(RoundField.class) + RoundField.MAX_MOVES * Struct.sizeOf(MoveField.class);

    private static final int WARPS = 32;
    private static final int FEWEST_WARPS = 4;
    private static final int BYTES_PER_BLOCK = 4 << 10;
    private static final int LARGEST_GPU_PIECE = 16 << 10;
    private static final int CPU_PIECE = 1 << 20;

    /** An output of this size would not be in cache when it is read anyway. */
    private static final long STREAMED_BYTES = 8L << 20;

    private final KernelArgs step;
    private final Struct<RoundField> round;
    private final List<Struct<MoveField>> moves = new ArrayList<>();
    private final Device device;
    private final LaunchConfig launch;
    private final CallTracker tracker;
    private final int mostBlocks;

    private long stream;
    private boolean opensCall;
    private boolean announced;
    private boolean awaited;
    private int before;
    private int count;
    private long publishedBytes;
    private long collectedBytes;

    /** Sets up the argument block, and the tables in memory that is still zero. */
    RoundLauncher(
            GroupLayout groupLayout,
            QueueMemory memory,
            @Nullable QueueMemory channels,
            LaunchConfig launch,
            CallTracker tracker,
            long stream) {
        this.launch = launch;
        this.tracker = tracker;
        mostBlocks = Math.min(launch.commonBlocks(), CollectiveLayout.MAX_BLOCKS);
        device = memory.device();
        step = new KernelArgs(0, groupLayout, memory);
        ByteBuffer bytes = memory.host().view(0, BYTES);
        round = new Struct<>(bytes, KernelArgs.BYTES);
        for (int i = 0; i < RoundField.MAX_MOVES; i++) {
            moves.add(new Struct<>(
                    bytes, KernelArgs.BYTES + Struct.sizeOf(RoundField.class) + i * Struct.sizeOf(MoveField.class)));
        }
        CollectiveLayout layout = groupLayout.collectives();
        step.fields.set(
                StepField.ISLAND_RANKS,
                groupLayout.islands.islandMembers(memory.rank()).size());
        step.fields.set(StepField.RANK_ORDER, memory.scratch() + layout.rankOrderAt);
        step.fields.set(StepField.PEERS, memory.scratch() + layout.peersAt);
        step.fields.set(StepField.TABLE_BYTES, layout.scratchBytes());
        step.fields.set(StepField.SIGNALS_PER_RANK, groupLayout.islands.count() == 1 ? mostBlocks : 1);
        step.fields.set(StepField.ANNOUNCEMENTS_AT, layout.announcementsAt);
        step.fields.set(StepField.ANNOUNCEMENT_BYTES, ErrorField.REPORT_BYTES);
        round.set(RoundField.BUFFER_STRIDE, layout.bufferBytes);
        round.set(RoundField.SEGMENT_BYTES, layout.segmentBytes);
        round.set(RoundField.ISLANDS, groupLayout.islands.count());
        round.set(RoundField.ROUND_PEERS, memory.scratch() + layout.roundPeersAt);
        LaneSetup.upload(tables(groupLayout, memory, channels), memory, 0, stream, launch.hostTimeout());
    }

    private static ByteBuffer tables(GroupLayout groupLayout, QueueMemory memory, @Nullable QueueMemory channels) {
        CollectiveLayout layout = groupLayout.collectives();
        Islands islands = groupLayout.islands;
        int rank = memory.rank();
        ByteBuffer tables = LaneSetup.image(layout.scratchBytes());
        // The island in its own order, which is that of every sum.
        tables.position((int) layout.rankOrderAt);
        islands.islandMembers(rank).forEach(tables::putInt);
        int[] roles = new int[islands.ranks()];
        for (int peer : LinkTable.ranksAfter(islands, rank, false)) {
            tables.putInt(peer);
            roles[peer] = EVERYONE
                    | (islands.isGatewayFor(peer, rank) ? GATEWAYS : 0)
                    | (islands.isGatewayFor(rank, peer) ? SERVED : 0);
        }
        LinkTable.writePeers(tables, (int) layout.peersAt, memory, new int[roles.length]);
        for (int peer = 0; peer < roles.length; peer++) {
            Struct<RoundPeerField> entry =
                    new Struct<>(tables, (int) layout.roundPeersAt + peer * Struct.sizeOf(RoundPeerField.class));
            entry.set(RoundPeerField.CHANNEL_WINDOW, channels == null ? 0 : channels.windowOf(peer));
            entry.set(RoundPeerField.ROLES, roles[peer]);
        }
        return tables.rewind();
    }

    /** Starts a call, and its first round. */
    void begin(long onStream, int ticket, int signature, DataType type, long outputBytes, @Nullable String complaint) {
        stream = onStream;
        step.fields.set(StepField.HOST_SEQUENCE, ticket);
        step.fields.set(StepField.SIGNATURE, signature);
        round.set(RoundField.ELEMENT_TYPE, type);
        step.refuse(complaint);
        round.set(RoundField.STREAMS_OUTPUT, outputBytes >= STREAMED_BYTES);
        opensCall = true;
        reset();
    }

    /** Sends rank p, if it has one of these roles, the bytes of the staging from {@code from + p × stride}. */
    void put(int roles, long from, long stride, long to, long bytes) {
        round.set(RoundField.PUT_ROLES, roles);
        round.set(RoundField.PUT_FROM, from);
        round.set(RoundField.PUT_STRIDE, stride);
        round.set(RoundField.PUT_TO, to);
        round.set(RoundField.PUT_BYTES, bytes);
    }

    /** Says that this round, in one island, publishes one range and collects the sum of that same range. */
    void pair() {
        round.set(RoundField.PAIRED, true);
    }

    /** Copies the caller's bytes into this round's buffer, before the round's meeting. */
    void publish(long from, long to, long bytes) {
        if (count == RoundField.MAX_MOVES) {
            launch(false, false, false);
        }
        add(MoveField.MoveSource.CALLER, from, MoveField.MoveTarget.THIS_BUFFER, to, bytes);
        before = count;
        publishedBytes += bytes;
    }

    /** Copies or sums, after the round's meeting. */
    void collect(MoveField.MoveSource source, long from, MoveField.MoveTarget target, long to, long bytes) {
        announceApart();
        if (count == RoundField.MAX_MOVES) {
            launch(!announced, true, false);
        }
        add(source, from, target, to, bytes);
        collectedBytes += bytes;
    }

    /**
     * Returns whether {@link #sumIsland} takes this rank's term from its input. Two cores that read one freshly written
     * line at once hold each other up; a GPU's buffer is aligned, which its input need not be.
     */
    boolean sumsOwnInput() {
        return !device.asynchronous();
    }

    /** Collects the sum at an offset in the island's buffers, of which this rank's term is also at {@code input}. */
    void sumIsland(long offset, long input, MoveField.MoveTarget target, long to, long bytes) {
        collect(MoveField.MoveSource.ISLAND_SUM, offset, target, to, bytes);
        if (bytes > 0 && sumsOwnInput()) {
            moves.get(count - 1).set(MoveField.OWN_OPERAND, input);
        }
    }

    /** Ends a round, and starts the next unless it was the call's last. */
    void end(boolean last) {
        announceApart();
        launch(!announced, true, last);
        opensCall = false;
        reset();
    }

    /** Announces in a launch of its own, where a drain or a barrier must come before the wait. */
    private void announceApart() {
        Runnable barrier = launch.lockstep();
        if (announced || (barrier == null && !step.drainsOnStream())) {
            return;
        }
        launch(true, false, false);
        step.drain(false, stream);
        if (barrier != null) {
            meetInLockstep(barrier);
        }
    }

    private void meetInLockstep(Runnable barrier) {
        device.synchronize(stream, launch.hostTimeout());
        // The rank that refused a call has left it after one round.
        if (!tracker.hasRefusal()) {
            barrier.run();
        }
    }

    private void add(MoveField.MoveSource source, long from, MoveField.MoveTarget target, long to, long bytes) {
        if (bytes > 0) {
            Struct<MoveField> move = moves.get(count++);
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
        int blocks = (int) Math.max(1, Math.min(mostBlocks, bytes / BYTES_PER_BLOCK));
        long piece = Math.max(
                CollectiveLayout.ALIGNMENT, Math.min(LARGEST_GPU_PIECE, Long.highestOneBit(bytes / blocks / WARPS)));
        round.set(RoundField.PIECE_BYTES, device.asynchronous() ? piece : CPU_PIECE);
        round.set(RoundField.WARPS, Math.max(FEWEST_WARPS, Math.min(WARPS, bytes / blocks / piece)));
        round.set(RoundField.FIRST_ROUND, opensCall);
        round.set(RoundField.REPORTS_REJECTION, opensCall && awaits && !awaited);
        round.set(RoundField.ANNOUNCED, announced);
        round.set(RoundField.ANNOUNCES, announces);
        round.set(RoundField.AWAITS, awaits);
        round.set(RoundField.MOVES_BEFORE_ANNOUNCEMENT, before);
        round.set(RoundField.MOVE_COUNT, count);
        step.fields.set(StepField.LAST_LAUNCH, last);
        step.launch(Kernel.COLLECTIVE_ROUND, blocks, stream);
        announced |= announces;
        awaited |= awaits;
        clearMoves();
    }

    private void reset() {
        announced = false;
        awaited = false;
        round.set(RoundField.PUT_ROLES, 0);
        round.set(RoundField.PAIRED, false);
        clearMoves();
    }

    private void clearMoves() {
        before = 0;
        count = 0;
        publishedBytes = 0;
        collectedBytes = 0;
    }
}
