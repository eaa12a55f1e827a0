package io.ep4j.internal.cli.reference;

import io.ep4j.Collectives;
import io.ep4j.Tensor;
import java.util.Locale;

/** The collectives that move data. Each rank gets a part from every rank, so two choices tell them apart. */
public enum CollectiveOp {
    ALL_REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    ALL_TO_ALL;

    /** Returns whether an input is a part for each rank in turn, rather than one part that all get. */
    public boolean splits() {
        return this == REDUCE_SCATTER || this == ALL_TO_ALL;
    }

    /** Returns whether an output is the sum of the parts that a rank gets, rather than each in turn. */
    public boolean sums() {
        return this == ALL_REDUCE || this == REDUCE_SCATTER;
    }

    /** Makes the call with parts of one length. */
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
