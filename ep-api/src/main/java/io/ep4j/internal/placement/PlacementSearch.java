package io.ep4j.internal.placement;

import io.ep4j.ExpertPlacement;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * A local search that lowers the peak, which is the busiest rank's load, with few transfers.
 *
 * <p>The search makes two kinds of change. A replacement puts a new replica into a slot that is empty, or whose expert
 * has another replica. A swap exchanges two experts between ranks. Each time, the search makes the change that gains
 * the most for each transfer that it adds. The gain is the fall in the sum of the squares of the ranks' excess loads.
 * Unlike the peak, that sum also falls when one of several equally busy ranks is relieved. If no change gains, the
 * search splits the heaviest replicas all the same, and swaps then make room for the new replica.
 *
 * <p>No change empties a slot. A placement cannot have an empty slot before a full one, so emptying a slot would make
 * an expert that stays on its rank change slots.
 */
final class PlacementSearch {
    private static final int EMPTY = -1;

    /** This bounds the time of a search. */
    private static final int CHANGES_PER_SLOT = 4;

    /** A change must lower the sum of squares by this fraction, so that rounding errors cause no changes. */
    private static final double MIN_GAIN = 1e-6;

    /** A change that adds no transfer, because it only redirects earlier changes, counts as this many. */
    private static final double MIN_COST = 0.25;

    private final EvenRanges slots;
    private final double[] tokens;
    private final ExpertPlacement original;
    private final BitSet[] originallyHeld;

    /** Each rank's experts, in no particular order, followed by {@link #EMPTY} for each of its empty slots. */
    private int[][] experts;

    // What recount() derives from the experts.
    private final BitSet[] held;
    private final int[][] holders;
    private final double[] loadPerReplica;
    private final double[] load;

    /** A rank's load counts as excess above this level. */
    private double level;

    /** A change that puts an expert at one position, and for a swap puts the expert from there at another. */
    private record Change(double score, int cost, int rank, int index, int expert, int swapRank, int swapIndex) {}

    private @Nullable Change best;
    private double minGain;

    /**
     * Starts a search at {@code start}.
     *
     * @param original the placement from which transfers are counted
     */
    PlacementSearch(EvenRanges slots, double[] tokens, ExpertPlacement original, List<List<Integer>> start) {
        this.slots = slots;
        this.tokens = tokens;
        this.original = original;
        int ranks = slots.ranks();
        originallyHeld = new BitSet[ranks];
        held = new BitSet[ranks];
        experts = new int[ranks][];
        for (int rank = 0; rank < ranks; rank++) {
            originallyHeld[rank] = new BitSet();
            original.expertsOn(rank).forEach(originallyHeld[rank]::set);
            held[rank] = new BitSet();
            List<Integer> list = start.get(rank);
            experts[rank] = IntStream.range(0, slots.size(rank))
                    .map(index -> index < list.size() ? list.get(index) : EMPTY)
                    .toArray();
        }
        holders = new int[tokens.length][];
        loadPerReplica = new double[tokens.length];
        load = new double[ranks];
        recount();
    }

    /** Returns another search with the same loads and the same original placement. */
    PlacementSearch from(List<List<Integer>> start) {
        return new PlacementSearch(slots, tokens, original, start);
    }

    double peak() {
        return Arrays.stream(load).max().orElseThrow();
    }

    /**
     * Places the experts that no rank holds, heaviest first. Each takes an empty slot of the least loaded rank that has
     * one. If no slot is empty, it replaces the replica that is missed the least.
     */
    void place(List<Integer> missing) {
        List<Integer> heaviestFirst = new ArrayList<>(missing);
        heaviestFirst.sort(Comparator.comparingDouble(expert -> -tokens[expert]));
        for (int expert : heaviestFirst) {
            int rank = IntStream.range(0, load.length)
                    .filter(candidate -> held[candidate].cardinality() < slots.size(candidate))
                    .boxed()
                    .min(Comparator.<Integer>comparingDouble(candidate -> load[candidate])
                            .thenComparingInt(candidate -> held[candidate].cardinality()))
                    .orElse(EMPTY);
            int replaced = EMPTY;
            if (rank == EMPTY) {
                replaced = IntStream.range(0, tokens.length)
                        .filter(candidate -> holders[candidate].length > 1)
                        .boxed()
                        .min(Comparator.comparingDouble(
                                candidate -> tokens[candidate] / (holders[candidate].length - 1)))
                        .orElseThrow();
                rank = Arrays.stream(holders[replaced])
                        .boxed()
                        .min(Comparator.comparingDouble(holder -> load[holder]))
                        .orElseThrow();
            }
            experts[rank][indexOf(rank, replaced)] = expert;
            recount();
        }
    }

    /**
     * Gives ranks back the original experts of any slots that would be empty before a full slot. A start other than the
     * original placement can have such gaps.
     */
    void fillGaps() {
        for (int rank = 0; rank < load.length; rank++) {
            int[] bySlot = inSlots(rank);
            boolean beforeFullSlot = false;
            for (int slot = bySlot.length - 1; slot >= 0; slot--) {
                if (bySlot[slot] == EMPTY && beforeFullSlot) {
                    bySlot[slot] = original.expertsOn(rank).get(slot);
                }
                beforeFullSlot = bySlot[slot] != EMPTY;
            }
            experts[rank] = bySlot;
        }
        recount();
    }

    /**
     * Makes changes until the peak is at most {@code goal}, no change helps, or the next change would exceed a number
     * of transfers. Changes after the lowest peak are undone.
     *
     * @param excessAbove the level above which a rank's load counts as excess; at most the goal
     * @param splitsFirst whether to start by replicating the experts that no rank could hold within the goal along with
     *     light experts. A large change of the loads then takes far fewer transfers, but a small one may take more
     */
    void lowerPeak(double goal, double excessAbove, boolean splitsFirst, int maxTransfers) {
        level = excessAbove;
        double maxShare = splitsFirst ? Math.max(0, goal - (slots.size(0) - 1) * lightLoad()) : Double.MAX_VALUE;
        double lowestPeak = peak();
        int[][] lowest = copyOfExperts();
        int transfers = 0;
        for (long left = (long) CHANGES_PER_SLOT * slots.total(); left > 0 && lowestPeak > goal; left--) {
            Change change = splitHeaviest(maxShare);
            change = change != null ? change : relieveBusiest();
            change = change != null ? change : splitHeaviest(0);
            if (change == null || change.cost() > maxTransfers - transfers) {
                break;
            }
            transfers += change.cost();
            if (change.swapRank() != EMPTY) {
                experts[change.swapRank()][change.swapIndex()] = experts[change.rank()][change.index()];
            }
            experts[change.rank()][change.index()] = change.expert();
            recount();
            if (peak() < lowestPeak) {
                lowestPeak = peak();
                lowest = copyOfExperts();
            }
        }
        experts = lowest;
        recount();
    }

    /** Returns the load of a typical light expert: the lower quartile. */
    private double lightLoad() {
        return Arrays.stream(tokens)
                .sorted()
                .skip(tokens.length / 4)
                .findFirst()
                .orElseThrow();
    }

    /** Returns the placement. Experts that stay keep their slots, and the others take the lowest free slots. */
    ExpertPlacement placement() {
        return new ExpertPlacement(IntStream.range(0, load.length)
                .mapToObj(rank -> Arrays.stream(inSlots(rank))
                        .filter(expert -> expert != EMPTY)
                        .boxed()
                        .toList())
                .toList());
    }

    private int[] inSlots(int rank) {
        List<Integer> before = original.expertsOn(rank);
        int[] bySlot = new int[slots.size(rank)];
        int arriving = -1;
        BitSet arrivals = (BitSet) held[rank].clone();
        arrivals.andNot(originallyHeld[rank]);
        for (int slot = 0; slot < bySlot.length; slot++) {
            if (slot < before.size() && held[rank].get(before.get(slot))) {
                bySlot[slot] = before.get(slot);
            } else if (arrivals.length() > arriving + 1) {
                arriving = arrivals.nextSetBit(arriving + 1);
                bySlot[slot] = arriving;
            } else {
                bySlot[slot] = EMPTY;
            }
        }
        return bySlot;
    }

    /** Returns the best change for the busiest rank that any change helps, or null if there is none. */
    private @Nullable Change relieveBusiest() {
        best = null;
        minGain = MIN_GAIN * Arrays.stream(load).map(this::squaredExcess).sum();
        int[] busiestFirst = IntStream.range(0, load.length)
                .filter(rank -> load[rank] > level)
                .boxed()
                .sorted(Comparator.comparingDouble(rank -> -load[rank]))
                .mapToInt(rank -> rank)
                .toArray();
        for (int i = 0; i < busiestFirst.length && best == null; i++) {
            int busy = busiestFirst[i];
            for (int index = 0; index < experts[busy].length; index++) {
                int expert = experts[busy][index];
                if (expert != EMPTY && tokens[expert] > 0) {
                    considerRelieving(busy, index, expert);
                }
            }
        }
        return best;
    }

    /**
     * Returns the best replacement that adds a replica of the expert whose replicas are the heaviest, even if it gains
     * nothing by itself. Returns null if those replicas weigh at most {@code maxShare}, or no slot can be spared.
     */
    private @Nullable Change splitHeaviest(double maxShare) {
        best = null;
        minGain = Double.NEGATIVE_INFINITY;
        int heaviest = EMPTY;
        for (int expert = 0; expert < tokens.length; expert++) {
            if (holders[expert].length < load.length
                    && loadPerReplica[expert] > (heaviest == EMPTY ? maxShare : loadPerReplica[heaviest])) {
                heaviest = expert;
            }
        }
        for (int rank = 0; rank < load.length && heaviest != EMPTY; rank++) {
            for (int index = 0; index < experts[rank].length && !held[rank].get(heaviest); index++) {
                int other = experts[rank][index];
                if (mayReplace(other, heaviest)) {
                    considerReplacement(rank, index, heaviest);
                }
                if (other == EMPTY) {
                    break;
                }
            }
        }
        return best;
    }

    /**
     * Returns whether a slot is empty, or its expert's other replicas would be lighter than those of the added expert
     * are now. Replacements thus only even out the replicas' loads, and never undo each other.
     */
    private boolean mayReplace(int removed, int added) {
        return removed == EMPTY
                || (holders[removed].length > 1
                        && tokens[removed] / (holders[removed].length - 1) < loadPerReplica[added]);
    }

    /** Considers every change that takes some or all of an expert's load off a busy rank. */
    private void considerRelieving(int busy, int busyIndex, int expert) {
        for (int rank = 0; rank < load.length; rank++) {
            if (held[rank].get(expert)) {
                continue;
            }
            for (int index = 0; index < experts[rank].length; index++) {
                int other = experts[rank][index];
                if (mayReplace(other, expert)) {
                    considerReplacement(rank, index, expert);
                }
                if (other == EMPTY) {
                    // A rank's empty slots come last, and are all alike.
                    break;
                }
                double moved = loadPerReplica[expert] - loadPerReplica[other];
                if (moved > 0 && !held[busy].get(other)) {
                    double gain = gain(busy, -moved) + gain(rank, moved);
                    int cost = cost(rank, other, expert) + cost(busy, expert, other);
                    consider(gain, cost, rank, index, expert, busy, busyIndex);
                }
            }
        }
        if (holders[expert].length > 1) {
            for (int other = 0; other < tokens.length; other++) {
                if (!held[busy].get(other) && mayReplace(expert, other)) {
                    considerReplacement(busy, busyIndex, other);
                }
            }
        }
    }

    private void considerReplacement(int rank, int index, int added) {
        int removed = experts[rank][index];
        double addedShare = tokens[added] / (holders[added].length + 1);
        double fall = addedShare - loadPerReplica[added];
        double rise = removed == EMPTY ? 0 : loadPerReplica[removed] / (holders[removed].length - 1);
        double gain = gain(rank, addedShare - (removed == EMPTY ? 0 : loadPerReplica[removed]));
        for (int holder : holders[added]) {
            gain += gain(holder, removed != EMPTY && held[holder].get(removed) ? fall + rise : fall);
        }
        if (removed != EMPTY) {
            for (int holder : holders[removed]) {
                gain += holder == rank || held[holder].get(added) ? 0 : gain(holder, rise);
            }
        }
        consider(gain, cost(rank, removed, added), rank, index, added, EMPTY, EMPTY);
    }

    private void consider(double gain, int cost, int rank, int index, int expert, int swapRank, int swapIndex) {
        double score = gain / Math.max(MIN_COST, cost);
        if (gain > minGain && (best == null || score > best.score())) {
            best = new Change(score, cost, rank, index, expert, swapRank, swapIndex);
        }
    }

    /** Returns the fall in the sum of squares if this much is added to a rank's load. */
    private double gain(int rank, double added) {
        return squaredExcess(load[rank]) - squaredExcess(load[rank] + added);
    }

    private double squaredExcess(double rankLoad) {
        double excess = rankLoad - level;
        return excess > 0 ? excess * excess : 0;
    }

    /** Returns how many transfers it adds to replace one expert of a rank by another: -1, 0 or 1. */
    private int cost(int rank, int removed, int added) {
        return (originallyHeld[rank].get(added) ? 0 : 1)
                - (removed == EMPTY || originallyHeld[rank].get(removed) ? 0 : 1);
    }

    private int indexOf(int rank, int expert) {
        return IntStream.range(0, experts[rank].length)
                .filter(index -> experts[rank][index] == expert)
                .findFirst()
                .orElseThrow();
    }

    private int[][] copyOfExperts() {
        return Arrays.stream(experts).map(int[]::clone).toArray(int[][]::new);
    }

    private void recount() {
        int[] replicas = new int[tokens.length];
        for (int[] onRank : experts) {
            for (int index = 0; index < onRank.length && onRank[index] != EMPTY; index++) {
                replicas[onRank[index]]++;
            }
        }
        for (int expert = 0; expert < tokens.length; expert++) {
            holders[expert] = new int[replicas[expert]];
            loadPerReplica[expert] = tokens[expert] / Math.max(1, replicas[expert]);
        }
        for (int rank = 0; rank < load.length; rank++) {
            held[rank].clear();
            load[rank] = 0;
            for (int index = 0; index < experts[rank].length && experts[rank][index] != EMPTY; index++) {
                int expert = experts[rank][index];
                held[rank].set(expert);
                holders[expert][--replicas[expert]] = rank;
                load[rank] += loadPerReplica[expert];
            }
        }
    }
}
