package io.ep4j.internal.collectives;

import io.ep4j.Collectives;
import io.ep4j.DataType;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.MoveField.MoveTarget;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.monitor.Operation;
import io.ep4j.internal.runtime.CallQueue;
import io.ep4j.internal.runtime.FailureState;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.internal.runtime.QueueStream;
import org.jspecify.annotations.Nullable;

/** A rank's collectives: it has each call's arguments judged, and hands them to the {@link CollectiveSchedule}. */
public final class GroupCollectives extends CallQueue implements Collectives {
    private static final int SIGNATURE_BITS = 23;
    private static final int VECTOR_BYTES = 16;

    private final CollectiveChecks rules;
    private final RoundLauncher rounds;
    private final CollectiveSchedule schedule;
    private final int rank;
    private final int ranks;
    private final RankParts parts;
    private final RankParts received;

    /** The channel window, where an all-reduce can read in place; empty if there is none, or it is not on the device. */
    private final long windowStart;

    private final long windowEnd;

    /** Sets up collectives on memory that is still zero. They follow lane 0's stream. */
    public GroupCollectives(
            GroupLayout groupLayout,
            QueueMemory memory,
            @Nullable QueueMemory channels,
            LaunchConfig launch,
            FailureState failure,
            QueueStream stream) {
        super(groupLayout, memory, launch, failure, stream, "the collectives");
        rank = memory.rank();
        ranks = groupLayout.islands.ranks();
        rules = new CollectiveChecks(groupLayout, memory.device().id());
        rounds = new RoundLauncher(groupLayout, memory, channels, launch, tracker, stream.current());
        schedule = new CollectiveSchedule(rounds, groupLayout, memory);
        groupLayout.collectives().allocator.guardRedZones(memory.device(), memory.window());
        parts = new RankParts(ranks);
        received = new RankParts(ranks);
        windowStart = channels == null || memory.network() != null ? 0 : channels.window();
        windowEnd = windowStart == 0 ? 0 : windowStart + groupLayout.channels().windowBytes();
    }

    @Override
    public void allReduce(Tensor input, Tensor output) {
        call(Operation.ALL_REDUCE, input, output, null, null);
    }

    @Override
    public void allGather(Tensor input, Tensor output) {
        call(Operation.ALL_GATHER, input, output, null, null);
    }

    @Override
    public void allGather(Tensor input, Tensor output, long[] counts) {
        call(Operation.ALL_GATHER, input, output, counts, null);
    }

    @Override
    public void reduceScatter(Tensor input, Tensor output) {
        call(Operation.REDUCE_SCATTER, input, output, null, null);
    }

    @Override
    public void reduceScatter(Tensor input, Tensor output, long[] counts) {
        call(Operation.REDUCE_SCATTER, input, output, counts, null);
    }

    @Override
    public void allToAll(Tensor input, Tensor output) {
        call(Operation.ALL_TO_ALL, input, output, null, null);
    }

    @Override
    public void allToAll(Tensor input, Tensor output, long[][] counts) {
        call(Operation.ALL_TO_ALL, input, output, null, counts);
    }

    @Override
    public void barrier() {
        enter(Operation.BARRIER);
        try {
            int ticket = begin(Operation.BARRIER, 0, DataType.UINT8, 0, null);
            rounds.end(true);
            end(ticket);
        } finally {
            leave();
        }
    }

    private void call(
            Operation kind, Tensor input, Tensor output, long @Nullable [] counts, long @Nullable [][] matrix) {
        enter(kind);
        try {
            retained.renew().add(input).add(output);
            String complaint = matrix != null
                    ? rules.counts(kind.label(), matrix)
                    : counts != null ? rules.counts(kind.label(), counts) : null;
            complaint = complaint != null ? complaint : cutAndJudge(kind, input, output, counts, matrix);
            if (complaint != null) {
                int ticket = begin(kind, 0, input.type(), 0, complaint);
                rounds.end(true);
                end(ticket);
                throw refused(complaint);
            }
            recorder.describe("", 0, CollectiveChecks.bytes(input));
            end(kind == Operation.ALL_REDUCE ? reduceAll(input, output) : exchange(kind, input, output, matrix));
        } finally {
            leave();
        }
    }

    /** Fills in the parts that the arguments imply, and returns what is wrong with the tensors, or null. */
    private @Nullable String cutAndJudge(
            Operation kind, Tensor input, Tensor output, long @Nullable [] counts, long @Nullable [][] matrix) {
        boolean cutsInput = kind == Operation.REDUCE_SCATTER || kind == Operation.ALL_TO_ALL;
        long even = cutsInput ? input.elements() / ranks : input.elements();
        int width = input.type().bytes();
        for (int peer = 0; peer < ranks; peer++) {
            parts.set(peer, width * (matrix != null ? matrix[rank][peer] : counts != null ? counts[peer] : even));
            received.set(peer, width * (matrix != null ? matrix[peer][rank] : even));
        }
        long all = parts.start(ranks) / width;
        long own = parts.length(rank, 0, Long.MAX_VALUE) / width;
        long outputElements = switch (kind) {
            case ALL_GATHER -> all;
            case ALL_TO_ALL -> received.start(ranks) / width;
            default -> own;
        };
        String complaint = cutsInput && counts == null && matrix == null ? rules.divisible(kind.label(), input) : null;
        complaint = complaint != null
                ? complaint
                : rules.tensors(kind.label(), input, cutsInput ? all : own, output, outputElements);
        if (complaint == null && (kind == Operation.ALL_REDUCE || kind == Operation.REDUCE_SCATTER)) {
            complaint = rules.summable(kind.label(), input.type());
        }
        boolean inPlace = complaint == null && kind == Operation.ALL_REDUCE && input.address() == output.address();
        return complaint != null || inPlace ? complaint : CollectiveChecks.apart(kind.label(), input, output);
    }

    private int reduceAll(Tensor input, Tensor output) {
        long bytes = CollectiveChecks.bytes(input);
        long address = input.address();
        boolean inWindow =
                bytes > 0 && address >= windowStart && address + bytes <= windowEnd && address % VECTOR_BYTES == 0;
        long offset = inWindow ? address - windowStart : -1;
        boolean inPlace = address == output.address();
        // Peers read the window while this rank writes its output, unless a round comes between.
        boolean whole = schedule.sumsInOneRound(bytes) && !(inWindow && inPlace);
        int ticket = begin(Operation.ALL_REDUCE, mix(mix(bytes, offset), whole ? 1 : 0), input.type(), bytes, null);
        MoveTarget target = inPlace ? MoveTarget.IN_PLACE : MoveTarget.OUTPUT;
        if (!whole) {
            schedule.allReduceInParts(address, offset, target, output.address(), bytes);
        } else if (inWindow) {
            schedule.allReduceWholeInWindow(offset, output.address(), bytes);
        } else if (schedule.sumsInHalves(bytes)) {
            schedule.allReduceInHalves(address, target, output.address(), bytes);
        } else {
            schedule.allReduceWhole(address, target, output.address(), bytes);
        }
        return ticket;
    }

    private int exchange(Operation kind, Tensor input, Tensor output, long @Nullable [][] matrix) {
        long digest = 0;
        long longest = 0;
        for (int from = 0; from < (kind == Operation.ALL_TO_ALL && matrix != null ? ranks : 1); from++) {
            for (int to = 0; to < ranks; to++) {
                long bytes =
                        matrix != null ? matrix[from][to] * input.type().bytes() : parts.length(to, 0, Long.MAX_VALUE);
                digest = mix(digest, bytes);
                longest = Math.max(longest, bytes);
            }
        }
        int ticket = begin(kind, digest, input.type(), CollectiveChecks.bytes(output), null);
        switch (kind) {
            case ALL_GATHER -> schedule.allGather(input.address(), parts, output.address());
            case REDUCE_SCATTER -> schedule.reduceScatter(input.address(), parts, output.address());
            default -> schedule.allToAll(input.address(), parts, output.address(), received, longest);
        }
        return ticket;
    }

    /** Starts a call whose counts have this digest, and returns its ticket. */
    private int begin(Operation kind, long digest, DataType type, long outputBytes, @Nullable String complaint) {
        tracker.throwIfFailed();
        int ticket = ticket();
        int signature = (int) (mix(mix(digest, kind.ordinal()), type.ordinal()) >>> (Long.SIZE - SIGNATURE_BITS));
        rounds.begin(stream.current(), ticket, signature, type, outputBytes, complaint);
        return ticket;
    }

    private static long mix(long digest, long value) {
        long mixed = (Long.rotateLeft(digest, 29) + value + 1) * 0x9e3779b97f4a7c15L;
        return mixed ^ mixed >>> 32;
    }
}
