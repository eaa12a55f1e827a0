package io.ep4j.internal.cli.job;

import io.ep4j.ExpertGroup;
import io.ep4j.LocalGroup;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.ToLongFunction;

/**
 * The ranks of the job that run in this process, with ways to reach the other processes. A process has either all
 * ranks, as threads, or exactly one.
 */
public interface JobRanks extends LocalGroup {
    /** Returns whether every rank is known to be on this machine. */
    boolean isOneMachine();

    /**
     * Runs a task that returns named tensors on every rank, and gathers the tensors in rank 0's process. Every process
     * must call it.
     *
     * @return in rank 0's process, every rank's tensors in rank order; in other processes, an empty list
     */
    List<Map<String, HostTensor>> gather(Function<ExpertGroup, Map<String, HostTensor>> task);

    /** Like {@link #gather}, for a task that returns an array of numbers. */
    default List<long[]> gatherLongs(Function<ExpertGroup, long[]> task) {
        return gather(rank -> Map.of("values", HostTensor.ofLongs(task.apply(rank)))).stream()
                .flatMap(sent -> sent.values().stream().map(HostTensor::longs))
                .toList();
    }

    /** Like {@link #gather}, for a task that returns one number. */
    default List<Long> gatherLong(ToLongFunction<ExpertGroup> task) {
        return gatherLongs(rank -> new long[] {task.applyAsLong(rank)}).stream()
                .map(one -> one[0])
                .toList();
    }

    /** A barrier between the job's processes, in stream order. It does nothing when the ranks are threads. */
    void processBarrier();

    /** Returns the lowest rank in this process. */
    default ExpertGroup first() {
        return ranks().get(0);
    }

    /** Returns whether this process has rank 0, which prints and writes the results. */
    default boolean hasRankZero() {
        return first().rank() == 0;
    }

    /** Returns a rank's index in {@link #ranks()}, and in the list that {@link #map} returns. */
    default int indexOf(ExpertGroup rank) {
        return rank.rank() - first().rank();
    }
}
