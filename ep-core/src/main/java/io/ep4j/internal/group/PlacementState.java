package io.ep4j.internal.group;

import io.ep4j.BadCallException;
import io.ep4j.ExpertPlacement;
import io.ep4j.Load;
import io.ep4j.internal.dispatch.ExpertLane;
import io.ep4j.internal.placement.EvenRanges;
import io.ep4j.internal.placement.PlacementChecks;
import io.ep4j.internal.preflight.RankContext;
import io.ep4j.spi.Rendezvous;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.UUID;

/** A rank's placement, and the load on its experts. Lanes count by slot; this adds the slots up by expert. The group's lock guards it. */
final class PlacementState {
    private final RankContext context;
    private final List<ExpertLane> lanes;
    private final EvenRanges slots;

    /** Each expert's tokens under earlier placements, and each slot's when the current one began. */
    private long[] earlier;

    private long[] slotsAtSwap;
    private volatile ExpertPlacement placement;

    PlacementState(RankContext context, List<ExpertLane> lanes, ExpertPlacement first) {
        this.context = context;
        this.lanes = lanes;
        slots = EvenRanges.ofSlots(context.spec(), context.rendezvous().ranks());
        earlier = new long[context.spec().experts()];
        slotsAtSwap = new long[slots.total()];
        placement = first;
        lanes.forEach(lane -> lane.experts().install(placement));
    }

    ExpertPlacement placement() {
        return placement;
    }

    void swap(ExpertPlacement next) {
        agreeOn(next);
        lanes.forEach(lane -> lane.streams().drain());
        long[] bySlot = new long[slots.total()];
        earlier = read(bySlot, new long[slots.ranks()]);
        slotsAtSwap = bySlot;
        lanes.forEach(lane -> lane.experts().install(next));
        placement = next;
        // A rank that went on now would start kernels that its neighbours on the same GPU could be draining behind.
        context.rendezvous().allGather(new byte[0]);
    }

    Load load() {
        long[] waits = new long[slots.ranks()];
        long[] tokens = read(new long[slots.total()], waits);
        return new Load(
                Arrays.stream(tokens).boxed().toList(),
                Arrays.stream(waits).boxed().toList());
    }

    /** Returns how long the lanes have waited for each rank. Unlike the rest, it needs no lock. */
    List<Long> waitNanos() {
        long[] waits = new long[slots.ranks()];
        lanes.forEach(lane -> lane.experts().addCounts(new long[slots.total()], waits));
        return Arrays.stream(waits).boxed().toList();
    }

    /** Adds the lanes' counters to the arrays, and returns each expert's tokens. */
    private long[] read(long[] bySlot, long[] waits) {
        lanes.forEach(lane -> lane.experts().addCounts(bySlot, waits));
        long[] tokens = earlier.clone();
        for (int rank = 0; rank < slots.ranks(); rank++) {
            int slot = slots.first(rank);
            for (int expert : placement.expertsOn(rank)) {
                tokens[expert] += bySlot[slot] - slotsAtSwap[slot];
                slot++;
            }
        }
        return tokens;
    }

    /** Each rank tells the others its complaint, or else a digest of its placement. */
    private void agreeOn(ExpertPlacement next) {
        Rendezvous rendezvous = context.rendezvous();
        String mine = PlacementChecks.error(next, context.spec(), slots.ranks())
                .map(complaint -> "!" + complaint)
                .orElseGet(() -> UUID.nameUUIDFromBytes(next.toString().getBytes(StandardCharsets.UTF_8))
                        .toString());
        List<String> all = rendezvous.allGather(mine.getBytes(StandardCharsets.UTF_8)).stream()
                .map(bytes -> new String(bytes, StandardCharsets.UTF_8))
                .toList();
        for (int rank = 0; rank < all.size(); rank++) {
            if (all.get(rank).startsWith("!")) {
                throw new BadCallException("rank " + rank + ": " + all.get(rank).substring(1));
            }
            if (!all.get(rank).equals(all.get(0))) {
                throw new BadCallException(
                        "rank " + rank + ": its placement differs from rank 0's; pass the same on every rank");
            }
        }
    }
}
