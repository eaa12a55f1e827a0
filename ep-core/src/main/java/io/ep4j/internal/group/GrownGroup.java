package io.ep4j.internal.group;

import io.ep4j.ExpertLayer;
import io.ep4j.ExpertPlacement;
import io.ep4j.GroupFailedException;
import io.ep4j.GroupSpec;
import io.ep4j.Grown;
import io.ep4j.Rebalance;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.placement.Rebalancer;
import io.ep4j.internal.preflight.RankContext;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The switch to a larger group that has opened, and the result of that switch.
 *
 * <p>One all-gather on the new group's rendezvous decides the switch, and carries the placements and loads. The
 * rendezvous server gives all ranks the same outcome, unless rank 0 dies while it sends the replies. Some ranks would
 * then be in the new group and some in the old. So until a barrier in the new group has shown that all ranks are in it, a
 * shrink of the new group also needs a majority of the old group's ranks.
 */
final class GrownGroup implements Grown {
    /** A joiner that has been stopped since it became ready pauses the running ranks for this long. */
    private static final Duration JOINER_REPLY_TIMEOUT = Duration.ofMillis(500);

    /**
     * What a rank brings to the switch.
     *
     * @param layers on rank 0, the state of the group itself and then of each of its layers; empty on other ranks
     */
    record Vote(boolean running, boolean sharesGpu, List<PlacementState.Snapshot> layers) {}

    private final RankGroup group;
    private final int runningRanks;
    private final boolean sharesGpu;
    private final List<PlacementState.Snapshot> layers;

    private GrownGroup(RankGroup group, List<Vote> votes) {
        this.group = group;
        runningRanks = (int) votes.stream().filter(Vote::running).count();
        sharesGpu = votes.stream().anyMatch(Vote::sharesGpu);
        layers = votes.get(0).layers();
    }

    /** Assembles a rank of a larger group, which has no experts until the switch. */
    static RankGroup open(RankContext context, String name) {
        int ranks = context.rendezvous().ranks();
        return GroupEngine.assemble(context, name, new ExpertPlacement(Collections.nCopies(ranks, List.of())));
    }

    /**
     * Decides the switch with all other ranks. A joiner waits here until the running ranks arrive.
     *
     * @param old the rank's running group, or null on a joiner
     * @throws SetupException if there is no switch
     */
    static GrownGroup agree(RankGroup group, @Nullable RankGroup old) {
        RankContext context = group.context();
        boolean sharesGpu = context.device().asynchronous() && context.ranksOnDevice() > 1;
        Supplier<Vote> vote = () -> {
            if (old == null) {
                return new Vote(false, sharesGpu, List.of());
            }
            old.awaitIdle();
            if (old.rank() > 0) {
                return new Vote(true, sharesGpu, List.of());
            }
            // A joiner has voted long ago.
            group.watchdog().requireReplies(range(old.ranks(), group.ranks()), JOINER_REPLY_TIMEOUT);
            return new Vote(true, sharesGpu, old.layers().snapshots());
        };
        return new GrownGroup(group, RecordCodec.agree(context.rendezvous(), "take in the joiners", Vote.class, vote));
    }

    /** Closes the old group, if there is one, and makes the new group ready for calls. If this throws, both are closed. */
    Grown start(@Nullable RankGroup old) {
        group.watchdog().requireMajorityOf(range(0, runningRanks));
        try {
            group.layers().inherit(layers);
            if (old != null) {
                group.takeOverFrom(old);
                // A GPU frees closed memory only when it is asked for memory.
                group.device().freeBytes();
            }
            if (sharesGpu) {
                // No rank may start a kernel that waits for a peer while that peer is still freeing memory.
                group.lifecycle()
                        .overRendezvous(() -> group.context().rendezvous().allGather(new byte[0]));
            }
            group.barrier();
            group.watchdog().requireMajorityOf(List.of());
        } catch (GroupFailedException e) {
            // The switch has been decided, so this is a fault of the new group. The caller's next call throws it.
        } catch (RuntimeException | Error e) {
            try (group) {
                throw e;
            }
        }
        return this;
    }

    private static List<Integer> range(int from, int to) {
        return IntStream.range(from, to).boxed().toList();
    }

    @Override
    public RankGroup group() {
        return group;
    }

    @Override
    public Rebalance rebalance() {
        return rebalance(group.spec(), layers.get(0));
    }

    @Override
    public Rebalance rebalance(ExpertLayer layer) {
        int number = group.layers().numberOf(layer);
        return number < layers.size() && layers.get(number).fits(layer.spec())
                ? rebalance(layer.spec(), layers.get(number))
                : new Rebalance(layer.placement(), List.of(), List.of());
    }

    private Rebalance rebalance(GroupSpec spec, PlacementState.Snapshot before) {
        return Rebalancer.grow(
                spec, new ExpertPlacement(before.expertsByRank()), group.ranks(), before.tokensPerExpert());
    }
}
