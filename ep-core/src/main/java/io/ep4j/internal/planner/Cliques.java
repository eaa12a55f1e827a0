package io.ep4j.internal.planner;

import java.util.ArrayList;
import java.util.BitSet;
import java.util.Comparator;
import java.util.List;
import java.util.function.BiPredicate;

/** Splits ranks into cliques: sets in which every pair is connected in both directions. */
final class Cliques {
    private Cliques() {}

    /**
     * Returns the cliques. Each clique starts at the lowest rank that is left, and grows by the candidate that is
     * connected to the most other candidates. That rule finds the two groups of four in a DGX-1's cube mesh, in
     * whatever order its GPUs are given.
     */
    static List<List<Integer>> of(List<Integer> ranks, BiPredicate<Integer, Integer> connected) {
        int count = ranks.size();
        BitSet[] neighbours = new BitSet[count];
        boolean complete = true;
        for (int a = 0; a < count; a++) {
            neighbours[a] = new BitSet();
            for (int b = 0; b < a; b++) {
                boolean both = connected.test(ranks.get(a), ranks.get(b)) && connected.test(ranks.get(b), ranks.get(a));
                neighbours[a].set(b, both);
                neighbours[b].set(a, both);
                complete &= both;
            }
        }
        if (complete) {
            return List.of(ranks);
        }
        List<List<Integer>> cliques = new ArrayList<>();
        BitSet left = new BitSet();
        left.set(0, count);
        while (!left.isEmpty()) {
            BitSet clique = new BitSet();
            BitSet candidates = (BitSet) left.clone();
            for (int next = left.nextSetBit(0); next >= 0; next = bestConnected(candidates, neighbours)) {
                clique.set(next);
                candidates.and(neighbours[next]);
            }
            left.andNot(clique);
            cliques.add(clique.stream().mapToObj(ranks::get).toList());
        }
        return cliques;
    }

    /** Returns the candidate with the most neighbours among the candidates, or -1 if there is no candidate. */
    private static int bestConnected(BitSet candidates, BitSet[] neighbours) {
        Comparator<Integer> byNeighbours = Comparator.comparingInt(candidate -> {
            BitSet kept = (BitSet) candidates.clone();
            kept.and(neighbours[candidate]);
            return kept.cardinality();
        });
        return candidates.stream().boxed().max(byNeighbours).orElse(-1);
    }
}
