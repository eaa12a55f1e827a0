package io.ep4j;

import io.ep4j.internal.placement.Balancer;
import io.ep4j.internal.placement.EvenRanges;
import java.util.List;
import java.util.stream.IntStream;

/**
 * Which experts each rank holds. A rank has a fixed number of slots: the spec's experts and spare slots, dealt out in
 * blocks. A batch's local expert {@code i} is the one in the rank's slot {@code i}; slots past its list stay empty.
 *
 * <p>An expert on several ranks is replicated. Rank {@code r} sends its token {@code t} to replica {@code (r + t) mod n}
 * of the {@code n} in its own island, or if there is none there, of all, counted in rank order.
 *
 * @param expertsByRank for each rank, the ids of the experts in its slots
 */
public record ExpertPlacement(List<List<Integer>> expertsByRank) {
    public ExpertPlacement {
        expertsByRank = expertsByRank.stream().map(List::copyOf).toList();
    }

    /** Returns what a group starts with: contiguous blocks, of which the first {@code experts % ranks} have one more. */
    public static ExpertPlacement contiguous(int experts, int ranks) {
        EvenRanges ranges = new EvenRanges(experts, ranks);
        return new ExpertPlacement(IntStream.range(0, ranks)
                .mapToObj(rank -> IntStream.range(ranges.first(rank), ranges.first(rank + 1))
                        .boxed()
                        .toList())
                .toList());
    }

    /**
     * Returns a placement that evens out the ranks' rows, replicating the hottest experts into the spare slots. The same
     * arguments give the same placement. It takes an expert's tokens as spread over all its replicas, as in one island.
     *
     * @param tokensPerExpert as from {@link Load#tokensPerExpert()}
     */
    public static ExpertPlacement balanced(GroupSpec spec, int ranks, List<Long> tokensPerExpert) {
        return new ExpertPlacement(Balancer.balance(spec, ranks, tokensPerExpert));
    }

    /**
     * Returns this placement with the experts that it lacks, as after a shrink, put into the empty slots of the idlest
     * ranks. No expert moves, so only the lost ones' weights must be loaded. The same arguments give the same placement.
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
