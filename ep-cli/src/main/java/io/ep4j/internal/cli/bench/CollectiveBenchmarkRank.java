package io.ep4j.internal.cli.bench;

import io.ep4j.Collectives;
import io.ep4j.DataType;
import io.ep4j.ExpertGroup;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.bench.CollectiveOptions.CollectiveWorkload;
import io.ep4j.internal.cli.reference.CollectiveOp;
import io.ep4j.internal.cli.reference.MismatchException;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.Arrays;

/** One rank's part of a {@link CollectiveBenchmark}: its tensors, its call, and the check of every output element. */
final class CollectiveBenchmarkRank {
    /** Inputs and outputs pass through host memory in pieces of this many elements. */
    private static final int PIECE_ELEMENTS = 1 << 20;

    private final ExpertGroup group;
    private final Collectives collectives;
    private final CollectiveOp op;
    private final long[] parts;
    private final long[][] partsByRank;
    private final boolean equalParts;
    private final Tensor input;
    private final Tensor output;
    private final Tensor ownTime;
    private final Tensor allTimes;
    private final HostTensor piece = HostTensor.zeros(DataType.FP32, PIECE_ELEMENTS);
    private int seed;

    /** Allocates all the memory that the rank needs. */
    CollectiveBenchmarkRank(ExpertGroup group, CollectiveWorkload workload) {
        this.group = group;
        collectives = group.collectives();
        op = workload.op();
        parts = workload.parts(group.ranks());
        partsByRank = new long[parts.length][];
        Arrays.fill(partsByRank, parts);
        equalParts = parts[0] == parts[parts.length - 1];
        input = workload.inWindow() && workload.elements() > 0
                ? Tensor.ofAddress(group.window().address(), group.device().id(), DataType.FP32, workload.elements())
                : group.allocate(DataType.FP32, workload.elements());
        output = group.allocate(DataType.FP32, parts[group.rank()] * (op.sums() ? 1 : parts.length));
        ownTime = group.allocate(DataType.INT64, 1);
        allTimes = group.allocate(DataType.INT64, 1);
    }

    /**
     * Generates a new input from a seed and overwrites the output, so that an earlier call's output cannot pass the
     * check.
     */
    void prepare(int newSeed) {
        seed = newSeed;
        for (long start = 0; start < input.size(0); start += PIECE_ELEMENTS) {
            int length = (int) Math.min(PIECE_ELEMENTS, input.size(0) - start);
            for (int i = 0; i < length; i++) {
                piece.setFloat(i, valueOf(group.rank(), start + i));
            }
            group.copy(piece.slice(0, length).view(), input.slice(start, start + length));
        }
        if (output.size(0) > 0) {
            group.device().fill(output.address(), (byte) -1, output.size(0) * Float.BYTES, group.stream());
        }
        group.synchronize();
    }

    /** Makes the call {@code times} times, back to back. */
    void call(int times) {
        for (int i = 0; i < times; i++) {
            if (equalParts) {
                op.call(collectives, input, output);
            } else if (op.sums()) {
                collectives.reduceScatter(input, output, parts);
            } else {
                collectives.allToAll(input, output, partsByRank);
            }
        }
    }

    /** Times {@link #call}, and returns the mean of all ranks' times. Every rank gets the same value. */
    long meanNanosOverRanks(int times) {
        long start = System.nanoTime();
        call(times);
        group.synchronize();
        group.copy(HostTensor.ofLongs(System.nanoTime() - start).view(), ownTime);
        collectives.allReduce(ownTime, allTimes);
        group.check();
        return HostTensor.download(group, allTimes).getLong(0) / group.ranks();
    }

    /** Throws {@link MismatchException} unless the whole output is exactly right. */
    void check() {
        long part = parts[group.rank()];
        long first = op.splits() ? Arrays.stream(parts, 0, group.rank()).sum() : 0;
        for (long start = 0; start < output.size(0); start += PIECE_ELEMENTS) {
            int length = (int) Math.min(PIECE_ELEMENTS, output.size(0) - start);
            group.copy(
                    output.slice(start, start + length), piece.slice(0, length).view());
            for (int i = 0; i < length; i++) {
                long at = start + i;
                float expected = op.sums() ? sumOf(first + at) : valueOf((int) (at / part), first + at % part);
                if (piece.getFloat(i) != expected) {
                    throw new MismatchException(
                            group.rank(), "element " + at + " of " + op, piece.getFloat(i), expected);
                }
            }
        }
    }

    private float sumOf(long index) {
        float sum = 0;
        for (int rank = 0; rank < parts.length; rank++) {
            sum += valueOf(rank, index);
        }
        return sum;
    }

    /**
     * Returns a pseudo-random whole number from -128 to 127, so that a sum over the ranks is exact in any order. The
     * multipliers are those of SplitMix64.
     */
    private float valueOf(int rank, long index) {
        long mixed = (index + ((long) rank << 32) + ((long) seed << 48)) * 0x9e37_79b9_7f4a_7c15L;
        return (float) (((mixed ^ (mixed >>> 29)) * 0xbf58_476d_1ce4_e5b9L) >> 56);
    }
}
