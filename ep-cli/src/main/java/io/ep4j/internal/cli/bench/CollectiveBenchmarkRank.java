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

/** One rank's tensors in the benchmark of a collective, its call, and the check of every element that it gave. */
final class CollectiveBenchmarkRank {
    /** The elements that are on the host at a time. */
    private static final int PIECE = 1 << 20;

    private final ExpertGroup group;
    private final Collectives collectives;
    private final CollectiveOp op;
    private final long[] parts;
    private final long[][] matrix;
    private final boolean even;
    private final Tensor input;
    private final Tensor output;
    private final Tensor ownTime;
    private final Tensor allTimes;
    private final HostTensor piece = HostTensor.zeros(DataType.FP32, PIECE);
    private int seed;

    /** Allocates all that the rank needs. */
    CollectiveBenchmarkRank(ExpertGroup group, CollectiveWorkload collectiveWorkload) {
        this.group = group;
        collectives = group.collectives();
        op = collectiveWorkload.op();
        parts = collectiveWorkload.parts(group.ranks());
        matrix = new long[parts.length][];
        Arrays.fill(matrix, parts);
        even = parts[0] == parts[parts.length - 1];
        input = collectiveWorkload.inWindow() && collectiveWorkload.elements() > 0
                ? Tensor.ofAddress(
                        group.window().address(), group.device().id(), DataType.FP32, collectiveWorkload.elements())
                : group.allocate(DataType.FP32, collectiveWorkload.elements());
        output = group.allocate(DataType.FP32, parts[group.rank()] * (op.sums() ? 1 : parts.length));
        ownTime = group.allocate(DataType.INT64, 1);
        allTimes = group.allocate(DataType.INT64, 1);
    }

    /** Makes a new input and overwrites the output, so that an earlier call's results cannot pass for a later one's. */
    void prepare(int value) {
        seed = value;
        for (long start = 0; start < input.size(0); start += PIECE) {
            int length = (int) Math.min(PIECE, input.size(0) - start);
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

    /** Makes the call so many times, back to back. */
    void call(int times) {
        for (int i = 0; i < times; i++) {
            if (even) {
                op.call(collectives, input, output);
            } else if (op.sums()) {
                collectives.reduceScatter(input, output, parts);
            } else {
                collectives.allToAll(input, output, matrix);
            }
        }
    }

    /** Does {@link #call}, and returns the mean of the ranks' times for it, which is the same on all. */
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
        for (long start = 0; start < output.size(0); start += PIECE) {
            int length = (int) Math.min(PIECE, output.size(0) - start);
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

    /** Returns a whole number from -128 to 127, so that sums over any ranks are exact in any order. */
    private float valueOf(int rank, long index) {
        long mixed = (index + ((long) rank << 32) + ((long) seed << 48)) * 0x9e37_79b9_7f4a_7c15L;
        return (float) (((mixed ^ (mixed >>> 29)) * 0xbf58_476d_1ce4_e5b9L) >> 56);
    }
}
