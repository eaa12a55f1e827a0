package io.ep4j;

import io.ep4j.internal.placement.Balancer;
import io.ep4j.internal.placement.EvenRanges;
import io.ep4j.internal.placement.Rebalancer;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Which experts each rank holds. A rank has a fixed number of expert slots: the spec's experts and spare slots are
 * divided evenly among the ranks. A batch's local expert {@code i} is the expert in the rank's slot {@code i}. Slots
 * past the end of a rank's list stay empty.
 *
 * <p>An expert that is on several ranks is replicated. Rank {@code r} sends its token {@code t} to replica {@code (r +
 * t) mod n}, counted in rank order. The {@code n} replicas are those in the rank's own island, or all of them if that
 * island has none.
 *
 * @param expertsByRank for each rank, the ids of the experts in its slots
 */
public record ExpertPlacement(List<List<Integer>> expertsByRank) {
    public ExpertPlacement {
        expertsByRank = expertsByRank.stream().map(List::copyOf).toList();
    }

    /**
     * Returns the placement that a group starts with: a contiguous range of experts on each rank. The first {@code
     * experts % ranks} ranks have one more expert.
     */
    public static ExpertPlacement contiguous(int experts, int ranks) {
        EvenRanges ranges = new EvenRanges(experts, ranks);
        return new ExpertPlacement(IntStream.range(0, ranks)
                .mapToObj(rank -> IntStream.range(ranges.first(rank), ranges.first(rank + 1))
                        .boxed()
                        .toList())
                .toList());
    }

    /**
     * Returns a placement that evens out the ranks' rows, and replicates the busiest experts into the spare slots. The
     * same arguments give the same placement. The balancer assumes that an expert's tokens spread over all its
     * replicas, as they do in a group of one island. It starts from nothing, so a small change in the loads can move
     * most experts. Use {@link #rebalanced} once the experts' weights are in place.
     *
     * @param tokensPerExpert as from {@link Load#tokensPerExpert()}
     */
    public static ExpertPlacement balanced(GroupSpec spec, int ranks, List<Long> tokensPerExpert) {
        return new ExpertPlacement(Balancer.balance(spec, ranks, tokensPerExpert));
    }

    /**
     * Returns this placement with its missing experts, such as those lost in a shrink, added to the empty slots of the
     * least loaded ranks. No other expert moves, so only the missing experts' weights must be loaded. The same
     * arguments give the same placement.
     *
     * @param tokensPerExpert as from {@link Load#tokensPerExpert()}; with all zeros the slots fill evenly
     */
    public ExpertPlacement completed(GroupSpec spec, List<Long> tokensPerExpert) {
        return new ExpertPlacement(Balancer.complete(spec, this, tokensPerExpert));
    }

    /** Does {@link #rebalanced(GroupSpec, List, double)} with a tolerance of 0.05. */
    public Rebalance rebalanced(GroupSpec spec, List<Long> tokensPerExpert) {
        return rebalanced(spec, tokensPerExpert, Rebalancer.DEFAULT_TOLERANCE);
    }

    /**
     * Evens out the ranks' rows by changing few slots of this placement, and returns the new placement with the
     * transfers that lead to it. An expert that stays on a rank keeps its slot. The same arguments give the same
     * result. Like {@link #balanced}, this assumes that an expert's tokens spread over all its replicas.
     *
     * <p>Nothing moves if the busiest rank is within the tolerance of the mean. Nothing moves either if that rank is
     * within 2%, or the tolerance if that is less, of what {@link #balanced} reaches. Otherwise the balancer aims for
     * half these margins, so that noise in the next loads moves nothing.
     *
     * <p>This placement may lack experts, as it does after a shrink. They are then placed too, and are listed in {@link
     * Rebalance#missingExperts()}.
     *
     * @param spec the group's, or the layer's for a layer's placement
     * @param tokensPerExpert as from {@link Load#tokensPerExpert()}
     * @param tolerance the fraction by which the busiest rank's load may exceed the mean; at least 0
     */
    public Rebalance rebalanced(GroupSpec spec, List<Long> tokensPerExpert, double tolerance) {
        return Rebalancer.rebalance(spec, this, tokensPerExpert, tolerance);
    }

    /** Returns the ids of the experts in a rank's slots. */
    public List<Integer> expertsOn(int rank) {
        return expertsByRank.get(rank);
    }
}
