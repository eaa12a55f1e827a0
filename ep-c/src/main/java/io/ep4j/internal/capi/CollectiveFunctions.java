package io.ep4j.internal.capi;

import io.ep4j.Collectives;
import io.ep4j.Reduction;
import io.ep4j.Tensor;
import io.ep4j.internal.runtime.CallQueue;
import java.util.Arrays;
import java.util.function.Consumer;

/** The functions of ep4j.h's section on collectives. */
final class CollectiveFunctions {
    private CollectiveFunctions() {}

    static void allReduce(Call call) {
        Tensor input = call.tensor(1, "input");
        Tensor output = call.tensor(2, "output");
        Reduction reduction = call.constant(Constants.REDUCTIONS, call.int32(3), "reduction");
        make(call, call.int64(4), collectives -> collectives.allReduce(input, output, reduction));
    }

    static void allGather(Call call) {
        Tensor input = call.tensor(1, "input");
        Tensor output = call.tensor(2, "output");
        if (call.int64(3) == 0) {
            make(call, call.int64(4), collectives -> collectives.allGather(input, output));
        } else {
            long[] counts = counts(call, 1);
            make(call, call.int64(4), collectives -> collectives.allGather(input, output, counts));
        }
    }

    static void reduceScatter(Call call) {
        Tensor input = call.tensor(1, "input");
        Tensor output = call.tensor(2, "output");
        if (call.int64(3) == 0) {
            make(call, call.int64(4), collectives -> collectives.reduceScatter(input, output));
        } else {
            long[] counts = counts(call, 1);
            make(call, call.int64(4), collectives -> collectives.reduceScatter(input, output, counts));
        }
    }

    static void allToAll(Call call) {
        Tensor input = call.tensor(1, "input");
        Tensor output = call.tensor(2, "output");
        if (call.int64(3) == 0) {
            make(call, call.int64(4), collectives -> collectives.allToAll(input, output));
        } else {
            int ranks = call.group().group.ranks();
            long[] counts = counts(call, ranks);
            long[][] matrix = new long[counts.length / ranks][];
            Arrays.setAll(matrix, row -> Arrays.copyOfRange(counts, row * ranks, (row + 1) * ranks));
            make(call, call.int64(4), collectives -> collectives.allToAll(input, output, matrix));
        }
    }

    static void barrier(Call call) {
        make(call, call.int64(1), Collectives::barrier);
    }

    /** Makes a collective call on a stream. */
    static void make(Call call, long stream, Consumer<Collectives> collective) {
        Collectives collectives = call.group().onStream(stream).collectives();
        call.makeOn((CallQueue) collectives, () -> collective.accept(collectives));
    }

    private static long[] counts(Call call, int rows) {
        return call.longs(call.int64(3), (long) rows * call.group().group.ranks(), "counts");
    }
}
