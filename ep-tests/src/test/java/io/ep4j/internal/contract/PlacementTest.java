package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.ExpertPlacement;
import io.ep4j.Layout;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.Recipe;
import io.ep4j.internal.contract.harness.Recording;
import io.ep4j.internal.contract.harness.Recordings;
import io.ep4j.internal.contract.harness.Rig;
import io.ep4j.internal.contract.harness.Seating;
import io.ep4j.internal.contract.harness.Step;
import io.ep4j.internal.contract.harness.Target;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntFunction;

/** Any expert on any rank, some on several, and a new table between steps. */
class PlacementTest {
    @OnTargets
    void aGroupStartsWithBlocksAndEmptySpareSlots(Target target) {
        Inputs.Stored inputs = Recipe.ofRanks(3).experts(7).build();
        try (Rig rig = open(target, inputs, 4)) {
            assertThat(rig.ranks()).map(ExpertGroup::localExperts).containsExactly(4, 4, 3);
            assertThat(rig.ranks()).map(ExpertGroup::placement).containsOnly(table("0 1 2", "3 4", "5 6"));
            assertThat(ExpertPlacement.contiguous(7, 3)).isEqualTo(table("0 1 2", "3 4", "5 6"));
            roundTrips(rig, inputs, Seating.current(rig));
        }
    }

    @OnTargets
    void randomTablesFollowOneAnother(Target target) {
        Recipe recipe = Recipe.on(target).hidden(136).router((token, slot, drawn) -> drawn == token ? -1 : drawn);
        int spare = target.ranks() + 1;
        try (Rig rig = open(target, recipe.build(), spare)) {
            for (int round = 0; round < rig.everyWay().size(); round++) {
                Seating seating =
                        Seating.random(rig, round % 3 * spare / 2, round).install(rig);
                assertThat(rig.ranks()).map(ExpertGroup::placement).containsOnly(seating.table());
                rig.roundTrip(seating.expect(
                        rig.prepare(recipe.seed(round).build(), rig.everyWay().get(round))));
            }
        }
    }

    @OnTargets
    void aPermutationNeedsNoSpareSlotsAndARankMayHoldNothing(Target target) {
        Inputs.Stored inputs = Recipe.ofRanks(3).experts(4).build();
        try (Rig rig = open(target, inputs, 0)) {
            roundTrips(rig, inputs, Seating.of(rig, table("3 1", "0", "2")).install(rig));
        }
        try (Rig rig = open(target, inputs, 8)) {
            roundTrips(rig, inputs, Seating.of(rig, table("", "2 0 3 1", "")).install(rig));
            roundTrips(
                    rig,
                    inputs,
                    Seating.of(rig, table("0 1 2 3", "3 2 1 0", "1 3 0 2")).install(rig));
        }
    }

    @OnTargets
    void tokensTakeTheirIslandsReplicasInTurn(Target target) {
        int tokens = 12;
        Inputs.Stored inputs = Recipe.ofRanks(4)
                .experts(4)
                .topK(1)
                .tokens(tokens)
                .router((token, slot, drawn) -> 0)
                .build();
        try (Rig rig = open(target, inputs, 4)) {
            Seating seating = Seating.of(rig, table("0", "1 0", "2", "3 0")).install(rig);
            List<Step> steps = rig.roundTrip(seating.expect(rig.prepare(inputs, DispatchOptions.defaults())));
            // Each rank's 12 tokens are shared evenly by the replicas in its island, or else by all three.
            List<Integer> rows = switch (target.islands(4).toString()) {
                case "[[0, 1, 2, 3]]" -> List.of(16, 16, 0, 16);
                case "[[0, 1], [2, 3]]" -> List.of(12, 12, 0, 24);
                case "[[0, 1], [2], [3]]" -> List.of(16, 16, 0, 16);
                default -> throw new AssertionError("no figures for the islands " + target.islands(4));
            };
            assertThat(steps).map(step -> step.received.routes().rowCount()).isEqualTo(rows);
            assertThat(steps.get(0).received.routes().sourceTokens().slice(0, 3).longs())
                    .containsExactly(target.isOneIsland() ? new long[] {0, 3, 6} : new long[] {0, 2, 4});
        }
    }

    @OnTargets
    void aGraphCapturedBeforeASwapFollowsTheNewTable(Target target) {
        Recipe recipe = Recipe.on(target).hidden(40);
        try (Rig rig = open(target, recipe.build(), target.ranks());
                Recordings recordings = new Recordings(rig)) {
            // A recording's experts apply no weights, as they would have to in layout TOKEN.
            List<List<Recording>> byLayout = rig.layouts().stream()
                    .filter(options -> options.layout() != Layout.TOKEN)
                    .map(options -> recordings.of(recipe.build(), options))
                    .toList();
            for (int round = 0; round < 4; round++) {
                Seating seating = round == 0
                        ? Seating.current(rig)
                        : Seating.random(rig, round, round).install(rig);
                Inputs.Stored inputs = recipe.seed(round).build();
                Inputs.Stored seated = seating.bySlot(inputs);
                for (List<Recording> recorded : byLayout) {
                    rig.run(rank -> {
                        Recording recording = recorded.get(rank.rank());
                        recording.replay(inputs);
                        recording.step.inputs = seated;
                        recording.check();
                    });
                }
            }
        }
    }

    @OnTargets
    void aBadTableIsRefusedOnEveryRankAndChangesNothing(Target target) {
        Inputs.Stored inputs = Recipe.ofRanks(3).experts(5).build();
        ExpertPlacement good = table("4 0", "1 2 4", "3");
        ExpertPlacement other = table("0 4", "1 2 4", "3");
        try (Rig rig = open(target, inputs, 3)) {
            Seating seating = Seating.of(rig, good).install(rig);
            assertRefused(rig, rank -> table("0 1", "2", "4"), "expert 3");
            assertRefused(rig, rank -> table("0 1", "2 3 2", "4"), "expert 2", "rank 1");
            assertRefused(rig, rank -> table("0 1", "2 3", "4 5"), "5");
            assertRefused(rig, rank -> table("0 1 -1", "2 3", "4"), "-1");
            assertRefused(rig, rank -> table("0", "1", "2 3 4"), "rank 2", "slots");
            assertRefused(rig, rank -> table("0 1 2", "3 4"), "ranks");
            assertRefused(rig, rank -> rank == 2 ? other : good, "rank");
            assertRefused(rig, rank -> rank == 1 ? table("0 1", "2", "4") : other, "rank");
            assertThat(rig.ranks()).map(ExpertGroup::placement).containsOnly(good);
            roundTrips(rig, inputs, seating);
            roundTrips(rig, inputs, Seating.of(rig, other).install(rig));
        }
    }

    private static void assertRefused(Rig rig, IntFunction<ExpertPlacement> tables, String... words) {
        List<String> errors = rig.map(rank -> {
            BadCallException error =
                    catchThrowableOfType(BadCallException.class, () -> rank.setPlacement(tables.apply(rank.rank())));
            rank.check();
            return error == null ? "no error" : error.getMessage();
        });
        assertThat(errors).containsOnly(errors.get(0));
        assertThat(errors.get(0)).contains(words);
    }

    private static Rig open(Target target, Inputs.Stored inputs, int spareSlots) {
        return Rig.open(target, Rig.spec(target, inputs).spareSlots(spareSlots), inputs.ranks());
    }

    private static void roundTrips(Rig rig, Inputs.Stored inputs, Seating seating) {
        rig.layouts().forEach(options -> rig.roundTrip(seating.expect(rig.prepare(inputs, options))));
    }

    /** Reads each rank's experts, which spaces part. */
    private static ExpertPlacement table(String... ranks) {
        return new ExpertPlacement(Arrays.stream(ranks)
                .map(ids -> Arrays.stream(ids.split(" ", -1))
                        .filter(id -> !id.isEmpty())
                        .map(Integer::valueOf)
                        .toList())
                .toList());
    }
}
