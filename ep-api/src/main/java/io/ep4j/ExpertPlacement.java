package io.ep4j;

import io.ep4j.internal.placement.Balancer;
import io.ep4j.internal.placement.EvenRanges;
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
     * replicas, as they do in a group of one island.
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

    /** Returns the ids of the experts in a rank's slots. */
    public List<Integer> expertsOn(int rank) {
        return expertsByRank.get(rank);
    }
}
