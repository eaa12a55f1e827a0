package io.ep4j.internal.placement;

import io.ep4j.BadConfigException;
import io.ep4j.ExpertPlacement;
import io.ep4j.GroupSpec;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.PriorityQueue;
import java.util.stream.IntStream;

/**
 * Turns experts' loads into a placement. It gives each spare slot to the expert whose replicas are busiest, deals the
 * replicas out from the heaviest down to the idlest rank with room, and then swaps replicas off the busiest rank for as
 * long as that helps.
 */
public final class Balancer {
    private static final int SWAPS_PER_RANK = 16;

    private final EvenRanges slots;
    private final List<Long> tokens;
    private final int[] replicas;
    private final List<List<Integer>> held = new ArrayList<>();
    private final double[] load;

    private Balancer(EvenRanges slots, List<Long> tokens) {
        this.slots = slots;
        this.tokens = tokens;
        replicas = new int[tokens.size()];
        Arrays.fill(replicas, 1);
        load = new double[slots.ranks()];
        IntStream.range(0, slots.ranks()).forEach(rank -> held.add(new ArrayList<>()));
    }

    /** Returns each rank's experts, ascending. */
    public static List<List<Integer>> balance(GroupSpec spec, int ranks, List<Long> tokensPerExpert) {
        Balancer balancer = of(spec, ranks, tokensPerExpert);
        balancer.replicate(spec.spareSlots());
        balancer.deal();
        int swaps = 0;
        while (swaps < SWAPS_PER_RANK * ranks && balancer.relieveBusiest()) {
            swaps++;
        }
        return balancer.held.stream()
                .map(experts -> experts.stream().sorted().toList())
                .toList();
    }

    /** Returns a placement's experts, each in its slot, and after them those that it lacks. */
    public static List<List<Integer>> complete(GroupSpec spec, ExpertPlacement kept, List<Long> tokensPerExpert) {
        int ranks = kept.expertsByRank().size();
        Balancer balancer = of(spec, ranks, tokensPerExpert);
        PlacementChecks.errorOfPartial(kept, spec, ranks).ifPresent(complaint -> {
            throw new BadConfigException(complaint);
        });
        balancer.keep(kept);
        PlacementChecks.unplaced(kept, spec).stream()
                .sorted(balancer.heaviestFirst())
                .forEach(balancer::giveToIdlest);
        return balancer.held;
    }

    private static Balancer of(GroupSpec spec, int ranks, List<Long> tokensPerExpert) {
        if (tokensPerExpert.size() != spec.experts() || tokensPerExpert.stream().anyMatch(count -> count < 0)) {
            throw new BadConfigException("the balancer got " + tokensPerExpert.size() + " loads for " + spec.experts()
                    + " experts; give one for each, and none below 0");
        }
        return new Balancer(EvenRanges.ofSlots(spec, ranks), List.copyOf(tokensPerExpert));
    }

    private void keep(ExpertPlacement kept) {
        int[] holders = new int[replicas.length];
        kept.expertsByRank().forEach(experts -> experts.forEach(expert -> replicas[expert] = ++holders[expert]));
        for (int rank = 0; rank < slots.ranks(); rank++) {
            held.get(rank).addAll(kept.expertsOn(rank));
            load[rank] = held.get(rank).stream().mapToDouble(this::share).sum();
        }
    }

    private void giveToIdlest(int expert) {
        int idlest = IntStream.range(0, slots.ranks())
                .filter(rank -> held.get(rank).size() < slots.size(rank))
                .boxed()
                .min(Comparator.<Integer>comparingDouble(rank -> load[rank])
                        .thenComparing(rank -> held.get(rank).size()))
                .orElseThrow(() -> new BadConfigException("the placement has no empty slot for expert " + expert
                        + "; drop some replicas, or take ExpertPlacement.balanced"));
        held.get(idlest).add(expert);
        load[idlest] += share(expert);
    }

    private double share(int expert) {
        return (double) tokens.get(expert) / replicas[expert];
    }

    private Comparator<Integer> heaviestFirst() {
        return Comparator.<Integer>comparingDouble(this::share).reversed().thenComparing(Comparator.naturalOrder());
    }

    private void replicate(int spare) {
        PriorityQueue<Integer> candidates = new PriorityQueue<>(heaviestFirst());
        IntStream.range(0, replicas.length)
                .filter(expert -> tokens.get(expert) > 0)
                .forEach(candidates::add);
        for (int left = spare; left > 0 && !candidates.isEmpty(); ) {
            int expert = candidates.remove();
            if (replicas[expert] < slots.ranks()) {
                replicas[expert]++;
                left--;
                candidates.add(expert);
            }
        }
    }

    private void deal() {
        for (int expert : IntStream.range(0, replicas.length)
                .boxed()
                .sorted(heaviestFirst())
                .toList()) {
            List<Integer> idlest = IntStream.range(0, slots.ranks())
                    .filter(rank -> held.get(rank).size() < slots.size(rank))
                    .boxed()
                    .sorted(Comparator.comparingDouble(rank -> load[rank]))
                    .limit(replicas[expert])
                    .toList();
            // Late in the deal, fewer ranks may have room than were hoped for.
            replicas[expert] = idlest.size();
            for (int rank : idlest) {
                held.get(rank).add(expert);
                load[rank] += share(expert);
            }
        }
    }

    /** Makes the swap that most lowers the larger of the two ranks' loads, and returns whether there was one. */
    private boolean relieveBusiest() {
        int busiest = IntStream.range(0, load.length)
                .boxed()
                .max(Comparator.comparingDouble(rank -> load[rank]))
                .orElseThrow();
        List<Integer> mine = held.get(busiest);
        double best = load[busiest] * (1 - 1e-4);
        int[] swap = {};
        for (int rank = 0; rank < load.length; rank++) {
            List<Integer> theirs = held.get(rank);
            for (int i = 0; i < mine.size(); i++) {
                for (int j = 0; j < theirs.size(); j++) {
                    double moved = share(mine.get(i)) - share(theirs.get(j));
                    double peak = Math.max(load[busiest] - moved, load[rank] + moved);
                    if (peak < best && !theirs.contains(mine.get(i)) && !mine.contains(theirs.get(j))) {
                        best = peak;
                        swap = new int[] {rank, i, j};
                    }
                }
            }
        }
        if (swap.length == 0) {
            return false;
        }
        List<Integer> theirs = held.get(swap[0]);
        double moved = share(mine.get(swap[1])) - share(theirs.get(swap[2]));
        load[busiest] -= moved;
        load[swap[0]] += moved;
        mine.set(swap[1], theirs.set(swap[2], mine.get(swap[1])));
        return true;
    }
}
