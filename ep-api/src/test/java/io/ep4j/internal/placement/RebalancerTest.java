package io.ep4j.internal.placement;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.BadConfigException;
import io.ep4j.ExpertPlacement;
import io.ep4j.ExpertTransfer;
import io.ep4j.GroupSpec;
import io.ep4j.Rebalance;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

class RebalancerTest {
    private static final int EXPERTS = 256;
    private static final int SPARE_SLOTS = 32;
    private static final int RANKS = 32;
    private static final int SEEDS = 20;
    private static final GroupSpec SPEC = spec(EXPERTS, SPARE_SLOTS);

    private static GroupSpec spec(int experts, int spareSlots) {
        return GroupSpec.builder()
                .experts(experts)
                .spareSlots(spareSlots)
                .topK(1)
                .hidden(8)
                .maxTokens(1)
                .build();
    }

    /** Returns loads that follow Zipf's law with exponent 1, with the experts in a random order. */
    private static List<Long> zipf(Random random) {
        List<Long> loads = new ArrayList<>(
                LongStream.rangeClosed(1, EXPERTS).mapToObj(i -> 10_000_000 / i).toList());
        Collections.shuffle(loads, random);
        return loads;
    }

    /** Adds normal noise with a standard deviation of 1% to each load. */
    private static List<Long> noisy(List<Long> loads, Random random) {
        return loads.stream()
                .map(load -> Math.round(load * (1 + 0.01 * random.nextGaussian())))
                .toList();
    }

    @Test
    void onePercentOfNoiseMovesAtMostFivePercentOfTheSlots() {
        for (int seed = 0; seed < SEEDS; seed++) {
            Random random = new Random(seed);
            List<Long> loads = zipf(random);
            ExpertPlacement balanced = ExpertPlacement.balanced(SPEC, RANKS, loads);
            ExpertPlacement fromContiguous = checked(SPEC, ExpertPlacement.contiguous(EXPERTS, RANKS), loads)
                    .placement();
            ExpertPlacement fromOtherLoads = checked(SPEC, ExpertPlacement.balanced(SPEC, RANKS, zipf(random)), loads)
                    .placement();
            for (ExpertPlacement start : List.of(balanced, fromContiguous, fromOtherLoads)) {
                ExpertPlacement placement = start;
                // The noise adds up, so that some of these calls have to act.
                List<Long> drifting = loads;
                for (int call = 0; call < 30; call++) {
                    drifting = noisy(drifting, random);
                    Rebalance plan = checked(SPEC, placement, drifting);
                    assertThat(plan.transfers())
                            .as("seed %d", seed)
                            .hasSizeLessThanOrEqualTo((EXPERTS + SPARE_SLOTS) / 20);
                    placement = plan.placement();
                }
            }
        }
    }

    @Test
    void oneCallFollowsNewHotExpertsAndMovesAFractionOfTheSlots() {
        for (int seed = 0; seed < SEEDS; seed++) {
            Random random = new Random(seed);
            ExpertPlacement balanced = ExpertPlacement.balanced(SPEC, RANKS, zipf(random));
            for (ExpertPlacement start : List.of(ExpertPlacement.contiguous(EXPERTS, RANKS), balanced)) {
                ExpertPlacement placement = start;
                for (int change = 0; change < 3; change++) {
                    List<Long> loads = zipf(random);
                    Rebalance plan = checked(SPEC, placement, loads);
                    placement = plan.placement();
                    assertThat(peak(placement, loads))
                            .as("seed %d", seed)
                            .isLessThanOrEqualTo(1.05 * mean(loads, RANKS));
                    assertThat(plan.transfers()).as("seed %d", seed).hasSizeLessThan((EXPERTS + SPARE_SLOTS) / 3);
                }
            }
        }
    }

    @Test
    void withoutSpareSlotsItComesWithinTwoPercentOfBalanced() {
        GroupSpec spec = spec(EXPERTS, 0);
        for (int seed = 0; seed < SEEDS; seed++) {
            Random random = new Random(seed);
            List<Long> loads = zipf(random);
            Rebalance plan = checked(spec, ExpertPlacement.contiguous(EXPERTS, RANKS), loads);
            assertThat(peak(plan.placement(), loads))
                    .isLessThanOrEqualTo(1.02 * peak(ExpertPlacement.balanced(spec, RANKS, loads), loads));
            assertThat(plan.transfers()).hasSizeLessThanOrEqualTo(14);
            assertThat(checked(spec, plan.placement(), noisy(loads, random)).transfers())
                    .isEmpty();
        }
    }

    /** The starts have empty slots and replicas anywhere, and may lack experts. Some experts are idle. */
    @Test
    void anyStartGivesAValidPlanWithinTheMargins() {
        for (int seed = 0; seed < 3000; seed++) {
            Random random = new Random(seed);
            int ranks = random.nextInt(1, 9);
            int experts = random.nextInt(1, 25);
            GroupSpec spec = spec(experts, random.nextInt(2 * ranks));
            EvenRanges slots = EvenRanges.ofSlots(spec, ranks);
            ExpertPlacement start = new ExpertPlacement(IntStream.range(0, ranks)
                    .mapToObj(rank -> random.ints(random.nextInt(slots.size(rank) + 1) * 3L, 0, experts)
                            .distinct()
                            .limit(slots.size(rank))
                            .boxed()
                            .toList())
                    .toList());
            List<Long> loads = random.doubles(experts)
                    .mapToObj(draw -> (long) (1000 * Math.pow(draw, 4)))
                    .toList();
            double tolerance = List.of(0.0, 0.05, 0.3).get(seed % 3);

            Rebalance plan = start.rebalanced(spec, loads, tolerance);

            check(spec, start, plan);
            assertThat(start.rebalanced(spec, loads, tolerance)).isEqualTo(plan);
            double balanced = peak(ExpertPlacement.balanced(spec, ranks, loads), loads);
            double bound = Math.max(mean(loads, ranks) * (1 + tolerance), balanced * (1 + Math.min(tolerance, 0.02)));
            assertThat(peak(plan.placement(), loads)).as("seed %d", seed).isLessThanOrEqualTo(bound * (1 + 1e-6));
            assertThat(plan.placement().rebalanced(spec, loads, tolerance).transfers())
                    .as("seed %d", seed)
                    .isEmpty();
        }
    }

    @Test
    void aHotExpertsReplicasShareItsTransfers() {
        ExpertPlacement start = new ExpertPlacement(
                List.of(List.of(0, 1), List.of(2, 0), List.of(3), List.of(4), List.of(5), List.of(6)));

        Rebalance plan = checked(spec(7, 5), start, List.of(600L, 1L, 1L, 1L, 1L, 1L, 1L));

        assertThat(plan.transfers())
                .containsExactly(
                        new ExpertTransfer(0, 0, 0, 2, 1), new ExpertTransfer(0, 1, 1, 3, 1),
                        new ExpertTransfer(0, 0, 0, 4, 1), new ExpertTransfer(0, 1, 1, 5, 1));
    }

    @Test
    void missingExpertsGetSlotsButNoTransfersEvenIfNoSlotIsEmpty() {
        ExpertPlacement full = new ExpertPlacement(List.of(List.of(0, 1), List.of(1, 0)));

        Rebalance plan = checked(spec(3, 1), full, List.of(100L, 10L, 10L));

        assertThat(plan.placement().expertsByRank()).containsExactlyInAnyOrder(List.of(0, 1), List.of(2, 0));
        assertThat(plan.missingExperts()).containsExactly(2);
        assertThat(plan.transfers()).isEmpty();
    }

    @Test
    void noLoadMovesNothing() {
        ExpertPlacement start = ExpertPlacement.contiguous(EXPERTS, RANKS);

        assertThat(start.rebalanced(SPEC, Collections.nCopies(EXPERTS, 0L)))
                .isEqualTo(new Rebalance(start, List.of(), List.of()));
    }

    @Test
    void badLoadsTolerancesAndPlacementsAreRejected() {
        ExpertPlacement start = ExpertPlacement.contiguous(2, 2);
        assertThatThrownBy(() -> start.rebalanced(spec(2, 0), List.of(1L)))
                .isInstanceOf(BadConfigException.class)
                .hasMessageContaining("1 loads for 2 experts");
        assertThatThrownBy(() -> start.rebalanced(spec(2, 0), List.of(1L, -1L)))
                .isInstanceOf(BadConfigException.class)
                .hasMessageContaining("none below 0");
        for (double tolerance : new double[] {-0.1, Double.NaN, Double.POSITIVE_INFINITY}) {
            assertThatThrownBy(() -> start.rebalanced(spec(2, 0), List.of(1L, 1L), tolerance))
                    .isInstanceOf(BadConfigException.class)
                    .hasMessageContaining("tolerance of " + tolerance);
        }
        assertThatThrownBy(() -> start.rebalanced(spec(1, 1), List.of(1L)))
                .isInstanceOf(BadConfigException.class)
                .hasMessageContaining("expert 1 on rank 1");
    }

    private static Rebalance checked(GroupSpec spec, ExpertPlacement start, List<Long> loads) {
        Rebalance plan = start.rebalanced(spec, loads);
        check(spec, start, plan);
        return plan;
    }

    /** Checks that experts that stay keep their slots, and that exactly the other slots get the right transfers. */
    private static void check(GroupSpec spec, ExpertPlacement start, Rebalance plan) {
        int ranks = start.expertsByRank().size();
        assertThat(PlacementChecks.error(plan.placement(), spec, ranks)).isEmpty();
        assertThat(plan.missingExperts()).isEqualTo(PlacementChecks.unplaced(start, spec));
        List<List<Integer>> arrivals = new ArrayList<>();
        for (int rank = 0; rank < ranks; rank++) {
            List<Integer> after = plan.placement().expertsOn(rank);
            for (int slot = 0; slot < after.size(); slot++) {
                int oldSlot = start.expertsOn(rank).indexOf(after.get(slot));
                if (oldSlot >= 0) {
                    assertThat(slot).isEqualTo(oldSlot);
                } else if (!plan.missingExperts().contains(after.get(slot))) {
                    arrivals.add(List.of(after.get(slot), rank, slot));
                }
            }
        }
        assertThat(plan.transfers().stream()
                        .map(transfer -> List.of(transfer.expert(), transfer.toRank(), transfer.toSlot()))
                        .toList())
                .isEqualTo(arrivals);
        assertThat(plan.transfers())
                .allMatch(
                        transfer -> start.expertsOn(transfer.fromRank()).get(transfer.fromSlot()) == transfer.expert());
    }

    private static double mean(List<Long> loads, int ranks) {
        return loads.stream().mapToDouble(Long::doubleValue).sum() / ranks;
    }

    private static double peak(ExpertPlacement placement, List<Long> loads) {
        int[] replicas = new int[loads.size()];
        placement.expertsByRank().forEach(experts -> experts.forEach(expert -> replicas[expert]++));
        return placement.expertsByRank().stream()
                .mapToDouble(experts -> experts.stream()
                        .mapToDouble(expert -> (double) loads.get(expert) / replicas[expert])
                        .sum())
                .max()
                .orElseThrow();
    }
}
