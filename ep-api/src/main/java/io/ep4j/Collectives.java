package io.ep4j;

import java.util.List;

/**
 * Collectives over all ranks of a group, ordered on the group's stream and capturable in graphs. All ranks make the
 * same calls in the same order, one thread at a time.
 *
 * <p>Tensors are contiguous, on the rank's device and of one type; their shapes do not matter, and counts are in
 * elements. Sums, minima and maxima take BF16, FP16, FP32, INT32 or INT64. Floats are summed in FP32 in a fixed order,
 * and an island's partial sum crosses the network in the tensors' type; integers are exact, and wrap. Input and output
 * may not overlap, except where a method says so.
 *
 * <p>A bad argument on any rank, or ranks that differ in collective, reduction, type or counts, give every rank the
 * same {@link BadCallException}, from the call or from {@link ExpertGroup#check()}. An output that is apart from the
 * input is then filled with one bits, which read as NaN or -1.
 */
@LibraryMade
public interface Collectives {
    /**
     * Gives every rank the sum of all ranks' inputs, with the same bits on each. The output may be the input. In a
     * group of one island, an input inside {@link ExpertGroup#window()} is read without a copy. All ranks must then
     * pass the same offset in the window, a multiple of 16 bytes.
     */
    void allReduce(Tensor input, Tensor output);

    /** Does {@link #allReduce(Tensor, Tensor)} with a choice of the sum, the minimum or the maximum of each element. */
    void allReduce(Tensor input, Tensor output, Reduction reduction);

    /** Gives every rank all ranks' inputs, which are of one length, in rank order. */
    void allGather(Tensor input, Tensor output);

    /** Does {@link #allGather(Tensor, Tensor)} where rank {@code r} brings {@code counts[r]} elements. */
    void allGather(Tensor input, Tensor output, long[] counts);

    /** Splits the sum of all ranks' inputs into equal parts, and gives rank {@code r} part {@code r}. */
    void reduceScatter(Tensor input, Tensor output);

    /** Does {@link #reduceScatter(Tensor, Tensor)} where part {@code r} has {@code counts[r]} elements. */
    void reduceScatter(Tensor input, Tensor output, long[] counts);

    /** Splits each input into equal parts, and gives rank {@code r} every rank's part {@code r}, in rank order. */
    void allToAll(Tensor input, Tensor output);

    /**
     * Does {@link #allToAll(Tensor, Tensor)} where rank {@code s} has {@code counts[s][r]} elements for rank {@code r}.
     * Every rank passes the whole matrix, so that all know the number of rounds and a disagreement is caught.
     */
    void allToAll(Tensor input, Tensor output, long[][] counts);

    /**
     * Copies experts' weights between the expert slots of one tensor, in place. Every transfer reads what its source
     * held before the call, so transfers may form swaps and chains. Slots that no transfer writes stay unchanged, and
     * so does the whole tensor if the call is rejected. Call this once for each tensor that holds a part of the
     * experts' state. It does not change the placement.
     *
     * @param transfers the same list on every rank, as from {@link Rebalance#transfers()}. No two may have the same
     *     target
     * @param weights of any type, with this rank's slots as its first dimension, which may have any stride that keeps
     *     the slots apart. Each slot is contiguous, and has the same type and number of elements on every rank
     */
    void moveExperts(List<ExpertTransfer> transfers, Tensor weights);

    /** Holds up this rank's stream until every rank's stream has reached its barrier. */
    void barrier();
}
