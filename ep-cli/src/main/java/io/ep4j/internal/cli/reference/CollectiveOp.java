package io.ep4j.internal.cli.reference;

import io.ep4j.Collectives;
import io.ep4j.Tensor;
import java.util.Locale;

/**
 * The collectives that move data. In each, a rank gets one part from every rank. They differ only in {@link #splits}
 * and {@link #sums}.
 */
public enum CollectiveOp {
    ALL_REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    ALL_TO_ALL;

    /** Returns whether the input is split into one part for each rank. Otherwise every rank gets the whole input. */
    public boolean splits() {
        return this == REDUCE_SCATTER || this == ALL_TO_ALL;
    }

    /** Returns whether the output is the sum of the parts that a rank gets. Otherwise it is their concatenation. */
    public boolean sums() {
        return this == ALL_REDUCE || this == REDUCE_SCATTER;
    }

    /** Calls this collective with parts of equal length. */
    public void call(Collectives collectives, Tensor input, Tensor output) {
        switch (this) {
            case ALL_REDUCE -> collectives.allReduce(input, output);
            case ALL_GATHER -> collectives.allGather(input, output);
            case REDUCE_SCATTER -> collectives.reduceScatter(input, output);
            case ALL_TO_ALL -> collectives.allToAll(input, output);
        }
    }

    /** Returns a name such as {@code all-reduce}. */
    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
