package io.ep4j.internal.contract.harness;

import io.ep4j.DataType;
import io.ep4j.ExpertLayer;
import io.ep4j.ExpertPlacement;
import io.ep4j.GroupSpec;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.ReferenceExperts;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;

/**
 * Computes what to expect under an arbitrary expert placement.
 *
 * <p>Replace each expert id in the inputs by the number of the expert slot that the token goes to. The batch is then
 * the same as that of a layer with contiguous placement and one expert for each slot, so the ordinary reference can
 * check it.
 *
 * @param table the placement under test
 * @param slots how the slots, numbered through all ranks, are divided among the ranks
 */
public record PlacementReference(ExpertPlacement table, ContiguousPlacement slots, List<List<Integer>> islands) {
    public static PlacementReference of(TestGroup testGroup, ExpertPlacement table) {
        return of(testGroup, specOf(testGroup), table);
    }

    /** Returns the reference for a placement of the layer that has this spec. */
    public static PlacementReference of(TestGroup testGroup, GroupSpec spec, ExpertPlacement table) {
        return new PlacementReference(
                table,
                slotsOf(testGroup, spec),
                testGroup.ranks().get(testGroup.firstLocalRank()).plan().islands());
    }

    /** Returns the reference for the placement that the group has now. */
    public static PlacementReference current(TestGroup testGroup) {
        return of(testGroup, testGroup.ranks().get(testGroup.firstLocalRank()).placement());
    }

    /** Puts every expert into a random slot, and then up to this many replicas into the remaining slots. */
    public static PlacementReference random(TestGroup testGroup, int replicas, long seed) {
        return random(testGroup, specOf(testGroup), replicas, seed);
    }

    /** Returns a random placement for the layer that has this spec. */
    public static PlacementReference random(TestGroup testGroup, GroupSpec spec, int replicas, long seed) {
        Random random = new Random(Targets.seed() * 31 + seed);
        ContiguousPlacement slots = slotsOf(testGroup, spec);
        int experts = spec.experts();
        List<Integer> order =
                new ArrayList<>(IntStream.range(0, slots.experts()).boxed().toList());
        Collections.shuffle(order, random);
        List<List<Integer>> table = new ArrayList<>();
        IntStream.range(0, testGroup.ranks().size()).forEach(rank -> table.add(new ArrayList<>()));
        for (int i = 0; i < Math.min(experts + replicas, order.size()); i++) {
            List<Integer> held = table.get(slots.owner(order.get(i)));
            // Replicate only a few experts, so that some have three or more replicas.
            int expert = i < experts ? i : random.nextInt(Math.min(experts, 3));
            if (!held.contains(expert)) {
                held.add(random.nextInt(held.size() + 1), expert);
            }
        }
        return of(testGroup, spec, new ExpertPlacement(table));
    }

    private static GroupSpec specOf(TestGroup testGroup) {
        return testGroup.ranks().get(testGroup.firstLocalRank()).spec();
    }

    private static ContiguousPlacement slotsOf(TestGroup testGroup, GroupSpec spec) {
        return new ContiguousPlacement(
                spec.experts() + spec.spareSlots(), testGroup.ranks().size());
    }

    /** Makes this the group's placement. */
    public PlacementReference install(TestGroup testGroup) {
        testGroup.run(rank -> rank.setPlacement(table));
        return this;
    }

    /** Makes this a layer's placement, given each rank's object for that layer. */
    public PlacementReference install(TestGroup testGroup, List<ExpertLayer> layer) {
        testGroup.run(rank -> layer.get(rank.rank()).setPlacement(table));
        return this;
    }

    /** Returns the rank to which a source sends one of its tokens for an expert. */
    public int replicaRank(int source, int token, int expert) {
        List<Integer> holders = IntStream.range(0, slots.ranks())
                .filter(rank -> table.expertsOn(rank).contains(expert))
                .boxed()
                .toList();
        List<Integer> island = islands.stream()
                .filter(ranks -> ranks.contains(source))
                .findFirst()
                .orElseThrow();
        List<Integer> inIsland = holders.stream().filter(island::contains).toList();
        List<Integer> candidates = inIsland.isEmpty() ? holders : inIsland;
        return candidates.get((source + token) % candidates.size());
    }

    /** Returns the same inputs, with each expert id replaced by the number of the slot that the token goes to. */
    public Inputs.Stored withSlotIds(Inputs.Stored inputs) {
        List<Inputs.RankInputs> parts = new ArrayList<>();
        for (int source = 0; source < inputs.ranks(); source++) {
            Inputs.RankInputs rankInputs = inputs.parts().get(source);
            HostTensor ids = rankInputs.ids().to(DataType.INT32);
            for (int i = 0; i < ids.elements(); i++) {
                int expert = (int) ids.getLong(i);
                if (expert >= 0) {
                    int rank = replicaRank(source, i / inputs.topK(), expert);
                    ids.setLong(
                            i, (long) slots.first(rank) + table.expertsOn(rank).indexOf(expert));
                }
            }
            parts.add(new Inputs.RankInputs(rankInputs.tokens(), rankInputs.scales(), ids, rankInputs.weights()));
        }
        return new Inputs.Stored(slots.experts(), parts);
    }

    /** Returns the expert in a slot. Slots are numbered through all ranks. */
    public int expertIn(int slot) {
        int rank = slots.owner(slot);
        return table.expertsOn(rank).get(slots.local(rank, slot));
    }

    /** Makes freshly prepared steps expect this placement, and returns them. */
    public <S extends RankStep> List<S> applyTo(List<S> steps) {
        Inputs.Stored slotInputs = withSlotIds(steps.iterator().next().inputs);
        for (RankStep rankStep : steps) {
            ReferenceExperts referenceExperts = rankStep.referenceExperts;
            rankStep.inputs = slotInputs;
            rankStep.referenceExperts = (slot, token) -> referenceExperts.apply(expertIn(slot), token);
        }
        return steps;
    }
}
