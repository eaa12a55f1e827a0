package io.ep4j.internal.planner;

import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.function.BiPredicate;

/** Splits ranks into sets in which every pair is joined, both ways. */
final class Cliques {
    private Cliques() {}

    /**
     * Grows each set from the lowest rank left, by the candidate that keeps the most others in play. That finds the two
     * quads of a cube mesh in whatever order its GPUs are given.
     */
    static List<List<Integer>> of(List<Integer> ranks, BiPredicate<Integer, Integer> joined) {
        int count = ranks.size();
        BitSet[] neighbours = new BitSet[count];
        boolean complete = true;
        for (int a = 0; a < count; a++) {
            neighbours[a] = new BitSet();
            for (int b = 0; b < a; b++) {
                boolean both = joined.test(ranks.get(a), ranks.get(b)) && joined.test(ranks.get(b), ranks.get(a));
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

    private static int bestConnected(BitSet candidates, BitSet[] neighbours) {
        int best = -1;
        int most = -1;
        for (int c = candidates.nextSetBit(0); c >= 0; c = candidates.nextSetBit(c + 1)) {
            BitSet kept = (BitSet) candidates.clone();
            kept.and(neighbours[c]);
            if (kept.cardinality() > most) {
                most = kept.cardinality();
                best = c;
            }
        }
        return best;
    }
}
