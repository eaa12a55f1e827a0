package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertPlacement;
import io.ep4j.Layout;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.RecordedStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.Arrays;
import java.util.List;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.opentest4j.TestAbortedException;

/** Any expert on any rank, some on several, and a new table between steps. */
class PlacementTest {
    @OnTargets
    void aGroupStartsWithContiguousRangesAndEmptySpareSlots(Target target) {
        int ranks = target.ranksOr(3);
        Inputs.Stored inputs =
                InputsBuilder.ofRanks(ranks).experts(2 * ranks + 1).build();
        ExpertPlacement blocks =
                table(ranks, rank -> rank == 0 ? List.of(0, 1, 2) : List.of(2 * rank + 1, 2 * rank + 2));
        try (TestGroup testGroup = open(target, inputs, ranks + 1)) {
            testGroup.run(rank -> assertThat(rank.localExperts()).isEqualTo(rank.rank() < 2 ? 4 : 3));
            assertPlacement(testGroup, blocks);
            assertThat(ExpertPlacement.contiguous(inputs.experts(), ranks)).isEqualTo(blocks);
            roundTrips(testGroup, inputs, PlacementReference.current(testGroup));
        }
    }

    @OnTargets
    void randomTablesFollowOneAnother(Target target) {
        InputsBuilder inputsBuilder =
                InputsBuilder.forTarget(target).hidden(136).router((token, k, drawn) -> drawn == token ? -1 : drawn);
        int spare = target.ranks() + 1;
        try (TestGroup testGroup = open(target, inputsBuilder.build(), spare)) {
            for (int round = 0; round < testGroup.allVariants().size(); round++) {
                PlacementReference placementReference = PlacementReference.random(
                                testGroup, round % 3 * spare / 2, round)
                        .install(testGroup);
                assertPlacement(testGroup, placementReference.table());
                testGroup.roundTrip(placementReference.applyTo(testGroup.prepare(
                        inputsBuilder.seed(round).build(),
                        testGroup.allVariants().get(round))));
            }
        }
    }

    @OnTargets
    void aPermutationNeedsNoSpareSlotsAndARankMayHoldNothing(Target target) {
        int ranks = target.ranksOr(3);
        int experts = ranks + 1;
        Inputs.Stored inputs = InputsBuilder.ofRanks(ranks).experts(experts).build();
        try (TestGroup testGroup = open(target, inputs, 0)) {
            ExpertPlacement permuted =
                    table(ranks, rank -> rank == 0 ? List.of(ranks, 1) : List.of(rank == 1 ? 0 : rank));
            roundTrips(
                    testGroup,
                    inputs,
                    PlacementReference.of(testGroup, permuted).install(testGroup));
        }
        IntFunction<List<Integer>> all = rank -> IntStream.range(0, experts)
                .mapToObj(slot -> Math.floorMod(rank - slot, experts))
                .toList();
        try (TestGroup testGroup = open(target, inputs, (ranks - 1) * experts)) {
            ExpertPlacement onOne = table(ranks, rank -> rank == 1 ? all.apply(rank) : List.of());
            roundTrips(
                    testGroup, inputs, PlacementReference.of(testGroup, onOne).install(testGroup));
            roundTrips(
                    testGroup,
                    inputs,
                    PlacementReference.of(testGroup, table(ranks, all)).install(testGroup));
        }
    }

    @OnTargets
    void tokensTakeTheirIslandsReplicasInTurn(Target target) {
        int tokens = 12;
        Inputs.Stored inputs = InputsBuilder.ofRanks(4)
                .experts(4)
                .topK(1)
                .tokens(tokens)
                .router((token, k, drawn) -> 0)
                .build();
        try (TestGroup testGroup = open(target, inputs, 4)) {
            PlacementReference placementReference = PlacementReference.of(testGroup, table("0", "1 0", "2", "3 0"))
                    .install(testGroup);
            List<RankStep> steps = testGroup.roundTrip(
                    placementReference.applyTo(testGroup.prepare(inputs, DispatchOptions.defaults())));
            // Each rank's 12 tokens are shared evenly by the replicas in its island, or else by all three.
            List<Integer> rows = switch (target.islands(4).toString()) {
                case "[[0, 1, 2, 3]]" -> List.of(16, 16, 0, 16);
                case "[[0, 1], [2, 3]]" -> List.of(12, 12, 0, 24);
                case "[[0, 1], [2], [3]]" -> List.of(16, 16, 0, 16);
                default -> throw new TestAbortedException("it has no figures for the islands " + target.islands(4));
            };
            testGroup.runOnEach(
                    steps,
                    step -> assertThat(step.hostBatch.routing().rowCount()).isEqualTo(rows.get(step.rank())));
            testGroup.onRank(
                    steps,
                    0,
                    step -> assertThat(step.hostBatch
                                    .routing()
                                    .sourceTokens()
                                    .slice(0, 3)
                                    .longs())
                            .containsExactly(target.isOneIsland() ? new long[] {0, 3, 6} : new long[] {0, 2, 4}));
        }
    }

    @OnTargets
    void aGraphCapturedBeforeASwapFollowsTheNewTable(Target target) {
        InputsBuilder inputsBuilder = InputsBuilder.forTarget(target).hidden(40);
        try (TestGroup testGroup = open(target, inputsBuilder.build(), target.ranks());
                GraphRecorder graphRecorder = new GraphRecorder(testGroup)) {
            // A recording's experts apply no weights, as they would have to in layout TOKEN.
            List<List<RecordedStep>> byLayout = testGroup.layoutVariants().stream()
                    .filter(options -> options.layout() != Layout.TOKEN)
                    .map(options -> graphRecorder.recordSteps(inputsBuilder.build(), options))
                    .toList();
            for (int round = 0; round < 4; round++) {
                PlacementReference placementReference = round == 0
                        ? PlacementReference.current(testGroup)
                        : PlacementReference.random(testGroup, round, round).install(testGroup);
                Inputs.Stored inputs = inputsBuilder.seed(round).build();
                Inputs.Stored placed = placementReference.withSlotIds(inputs);
                for (List<RecordedStep> recorded : byLayout) {
                    testGroup.run(rank -> {
                        RecordedStep recordedStep = recorded.get(rank.rank());
                        recordedStep.replay(inputs);
                        recordedStep.rankStep.inputs = placed;
                        recordedStep.check();
                    });
                }
            }
        }
    }

    @OnTargets
    void aBadTableIsRejectedOnEveryRankAndChangesNothing(Target target) {
        int ranks = target.ranksOr(3);
        int last = ranks - 1;
        // The highest expert. The last rank has two slots, and the others three.
        int top = 2 * last;
        Inputs.Stored inputs = InputsBuilder.ofRanks(ranks).experts(top + 1).build();
        ExpertPlacement blocks = ExpertPlacement.contiguous(top + 1, ranks);
        ExpertPlacement good = table(
                ranks,
                rank -> rank == 0
                        ? List.of(top, 0)
                        : rank == last ? List.of(top - 1) : List.of(2 * rank - 1, 2 * rank, top));
        ExpertPlacement other = changed(good, ranks, 0, 0, top);
        try (TestGroup testGroup = open(target, inputs, ranks)) {
            PlacementReference placementReference =
                    PlacementReference.of(testGroup, good).install(testGroup);
            assertRejected(testGroup, rank -> changed(blocks, ranks, 0, 0), "expert 1");
            assertRejected(testGroup, rank -> changed(blocks, ranks, last, top, top), "expert " + top, "rank " + last);
            assertRejected(testGroup, rank -> changed(blocks, ranks, last, top, top + 1), Integer.toString(top + 1));
            assertRejected(testGroup, rank -> changed(blocks, ranks, 0, 0, 1, -1), "-1");
            assertRejected(testGroup, rank -> changed(blocks, ranks, last, 0, 1, top), "rank " + last, "slots");
            assertRejected(
                    testGroup,
                    rank -> ExpertPlacement.contiguous(top + 1, last),
                    "for " + last + " rank",
                    "has " + ranks);
            assertRejected(testGroup, rank -> rank == last ? other : good, "rank");
            assertRejected(testGroup, rank -> rank == 1 ? changed(blocks, ranks, 0, 0) : other, "rank");
            assertPlacement(testGroup, good);
            roundTrips(testGroup, inputs, placementReference);
            roundTrips(
                    testGroup, inputs, PlacementReference.of(testGroup, other).install(testGroup));
        }
    }

    private static void assertRejected(TestGroup testGroup, IntFunction<ExpertPlacement> tables, String... words) {
        List<String> errors = testGroup.map(rank -> {
            BadCallException error =
                    catchThrowableOfType(BadCallException.class, () -> rank.setPlacement(tables.apply(rank.rank())));
            rank.check();
            return error == null ? "no error" : error.getMessage();
        });
        assertThat(errors).containsOnly(errors.get(0));
        assertThat(errors.get(0)).contains(words);
    }

    private static void assertPlacement(TestGroup testGroup, ExpertPlacement expected) {
        testGroup.run(rank -> assertThat(rank.placement()).isEqualTo(expected));
    }

    private static ExpertPlacement changed(ExpertPlacement base, int ranks, int which, Integer... experts) {
        return table(ranks, rank -> rank == which ? List.of(experts) : base.expertsOn(rank));
    }

    private static ExpertPlacement table(int ranks, IntFunction<List<Integer>> experts) {
        return new ExpertPlacement(IntStream.range(0, ranks).mapToObj(experts).toList());
    }

    private static TestGroup open(Target target, Inputs.Stored inputs, int spareSlots) {
        return TestGroup.open(target, TestGroup.spec(target, inputs).spareSlots(spareSlots), inputs.ranks());
    }

    private static void roundTrips(TestGroup testGroup, Inputs.Stored inputs, PlacementReference placementReference) {
        testGroup
                .layoutVariants()
                .forEach(
                        options -> testGroup.roundTrip(placementReference.applyTo(testGroup.prepare(inputs, options))));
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
