package io.ep4j.internal.cli.job;

import io.ep4j.ExpertGroup;
import io.ep4j.LocalGroup;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/** The ranks of a group that are in this process, which are all of them or one, and a way to reach the rest. */
public interface JobRanks extends LocalGroup {
    /** Returns whether every rank is known to be on this machine. */
    boolean isOneMachine();

    /**
     * Has each rank make named tensors, and brings them to rank 0's process. Every process calls it.
     *
     * @return there, every rank's tensors in rank order; elsewhere nothing
     */
    List<Map<String, HostTensor>> gather(Function<ExpertGroup, Map<String, HostTensor>> task);

    /** Holds this process's rank, in stream order, until the other processes get here. Threads pass at once. */
    void processBarrier();

    /** Returns the lowest rank in this process. */
    default ExpertGroup first() {
        return ranks().get(0);
    }

    /** Returns whether this process has rank 0, and so writes the results. */
    default boolean hasRankZero() {
        return first().rank() == 0;
    }

    /** Returns a rank's place in {@link #ranks()}, and in what {@link #map} returns. */
    default int indexOf(ExpertGroup rank) {
        return rank.rank() - first().rank();
    }
}
