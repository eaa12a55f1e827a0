package io.ep4j.internal.contract;

import static io.ep4j.internal.contract.harness.StepKind.COUNTED;
import static io.ep4j.internal.contract.harness.StepKind.FIXED_SIZE;
import static io.ep4j.topology.DataPath.FULL;
import static io.ep4j.topology.DataPath.PROXY;
import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.BatchBuffers;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.EpException.Code;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.ScaleFormat;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.HandleStep;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.OwnedStep;
import io.ep4j.internal.contract.harness.PlacementReference;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Rejection;
import io.ep4j.internal.contract.harness.StepKind;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;

/** An owned batch arrives in the caller's tensors. Whatever its size, it has the bits of a single borrowed batch. */
class OwnedBatchesTest {
    private static final int MAX_TOKENS = 4;
    private static final DispatchOptions BY_TOKEN = DispatchOptions.defaults();
    private static final DispatchOptions BY_EXPERT = BY_TOKEN.withLayout(Layout.EXPERT);
    private static final DispatchOptions PADDED = BY_EXPERT.withExpertAlignment(8);
    private static final List<DispatchOptions> BOTH_LAYOUTS = List.of(BY_TOKEN, PADDED);

    /** Rank 0 has ten times the tokens that the window is made for. Some choices are skipped, and some repeat. */
    private static InputsBuilder builder(Target target) {
        return InputsBuilder.ofRanks(target.ranksWithLanes())
                .hidden(136)
                .tokens(10 * MAX_TOKENS, 3, 0, 17)
                .router((token, k, drawn) -> token == 2 || (token + k) % 5 == 0 ? -1 : drawn);
    }

    private static GroupSpec.Builder smallWindow(Target target, Inputs.Stored inputs) {
        return TestGroup.spec(target, inputs).maxTokens(MAX_TOKENS);
    }

    private static TestGroup openSmall(Target target, Inputs.Stored inputs) {
        return TestGroup.open(target, smallWindow(target, inputs), inputs.ranks());
    }

    @OnTargets
    void tenTimesMaxTokensInEveryLayoutAndAlignment(Target target) {
        compareWithBorrowed(
                target,
                builder(target).build(),
                List.of(BY_TOKEN, BY_EXPERT, BY_EXPERT.withExpertAlignment(3), PADDED),
                spec -> spec);
    }

    @OnTargets(paths = {FULL, PROXY})
    void theCastToFp8InEveryScaleFormat(Target target) {
        List<DispatchOptions> variants = new ArrayList<>();
        for (ScaleFormat format : ScaleFormat.values()) {
            boolean columnMajor = format != ScaleFormat.FP32;
            variants.add(BY_TOKEN.withCastToFp8(true).withScaleFormat(format).withColumnMajorScales(!columnMajor));
            variants.add(PADDED.withCastToFp8(true).withScaleFormat(format).withColumnMajorScales(columnMajor));
        }
        compareWithBorrowed(target, builder(target).hidden(520).tokens(13, 3, 0).build(), variants, spec -> spec);
    }

    @OnTargets(paths = {FULL, PROXY})
    void theCallersOwnScales(Target target) {
        for (ScaleFormat format : List.of(ScaleFormat.FP32, ScaleFormat.PACKED_UE8M0)) {
            compareWithBorrowed(
                    target,
                    builder(target).fp8(format).build(),
                    List.of(
                            BY_TOKEN.withScaleFormat(format),
                            PADDED.withScaleFormat(format).withColumnMajorScales(true)),
                    spec -> spec);
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void allRoutingCollapsedOnOneRank(Target target) {
        // The last rank holds the last two experts.
        int experts = 2 * target.ranksWithLanes() + 1;
        Inputs.Stored inputs = builder(target)
                .type(DataType.FP16)
                .router((token, k, drawn) -> experts - 1 - drawn % 2)
                .build();
        compareWithBorrowed(target, inputs, BOTH_LAYOUTS, spec -> spec.maxReceivedRows(7L * inputs.ranks()));
    }

    /** The smallest round has one token of each rank, and each token may bring a row for each of its choices. */
    @OnTargets(paths = {FULL, PROXY})
    void theSmallestCapacityThatServesAnyBatch(Target target) {
        int ranks = target.ranksWithLanes();
        Inputs.Stored inputs =
                builder(target).tokens(6, 5).router((token, k, drawn) -> k).build();
        compareWithBorrowed(target, inputs, List.of(BY_TOKEN), spec -> spec.maxReceivedRows(ranks));
        compareWithBorrowed(target, inputs, List.of(PADDED), spec -> spec.maxReceivedRows(3L * ranks));
    }

    @OnTargets(paths = {FULL, PROXY})
    void aStillSmallerCapacityAppliesToTheWholeBatch(Target target) {
        int ranks = target.ranksWithLanes();
        InputsBuilder inputsBuilder = builder(target).tokens(6).router((token, k, drawn) -> k);
        Inputs.Stored over = inputsBuilder.build();
        Inputs.Stored fits = inputsBuilder
                .router((token, k, drawn) -> token == 5 && k < 2 ? k : -1)
                .build();
        try (TestGroup testGroup =
                TestGroup.open(target, smallWindow(target, over).maxReceivedRows(3L * ranks - 1), ranks)) {
            Rejection.ofDispatch(testGroup, testGroup.prepare(COUNTED, over, BY_EXPERT))
                    .hasCode(Code.OVER_CAPACITY)
                    .blames(0)
                    .hasDetail("rows", 6 * 3L * ranks)
                    .hasDetail("capacity", 3L * ranks - 1);
            testGroup.roundTrip(testGroup.prepare(COUNTED, fits, BY_EXPERT));
        }
    }

    /** The rounds span several tiles of tokens, and the last round is short. */
    @OnTargets(paths = {FULL, PROXY})
    void largeRoundsWithTop9(Target target) {
        Inputs.Stored inputs = builder(target)
                .experts(37)
                .topK(9)
                .hidden(8)
                .type(DataType.FP32)
                .idType(DataType.INT32)
                .tokens(701, 0, 300, 5)
                .build();
        compareWithBorrowed(target, inputs, BOTH_LAYOUTS, spec -> spec.maxTokens(300));
    }

    @OnTargets(paths = {FULL, PROXY})
    void ranksWithoutTokensOrExperts(Target target) {
        InputsBuilder inputsBuilder = builder(target).experts(1);
        try (TestGroup testGroup = openSmall(target, inputsBuilder.build())) {
            for (DispatchOptions options : BOTH_LAYOUTS) {
                testGroup.roundTrip(
                        testGroup.prepare(COUNTED, inputsBuilder.tokens(0, 9).build(), options));
                for (StepKind<OwnedStep> kind : List.of(COUNTED, FIXED_SIZE)) {
                    testGroup.roundTrip(
                            testGroup.prepare(kind, inputsBuilder.tokens(0).build(), options));
                }
            }
            Inputs.Stored routedNowhere =
                    inputsBuilder.tokens(9).router((token, k, drawn) -> -1).build();
            testGroup.roundTrip(testGroup.prepare(COUNTED, routedNowhere, PADDED));
        }
    }

    /** A round's size is no multiple of the number of replicas, so an index within the round would choose wrongly. */
    @OnTargets(paths = {FULL, PROXY})
    void replicasAreChosenByATokensIndexInTheWholeBatch(Target target) {
        compareWithBorrowed(
                target, builder(target).build(), BOTH_LAYOUTS, 2 * target.ranksWithLanes(), spec -> spec.maxTokens(7));
    }

    private static void compareWithBorrowed(
            Target target,
            Inputs.Stored inputs,
            List<DispatchOptions> variants,
            UnaryOperator<GroupSpec.Builder> edit) {
        compareWithBorrowed(target, inputs, variants, 0, edit);
    }

    /**
     * Runs the same steps as borrowed batches in a group that is large enough, and as owned batches in a group with a
     * small window. Both must match the reference, and each other bit for bit.
     *
     * @param edit changes the spec of the small group
     */
    private static void compareWithBorrowed(
            Target target,
            Inputs.Stored inputs,
            List<DispatchOptions> variants,
            int replicas,
            UnaryOperator<GroupSpec.Builder> edit) {
        var large = TestGroup.spec(target, inputs).spareSlots(replicas);
        var small = edit.apply(smallWindow(target, inputs).spareSlots(replicas));
        List<DispatchOptions> throughput = variants.stream()
                .map(options -> options.withProtocol(Protocol.THROUGHPUT))
                .toList();
        List<List<String>> borrowed = checksums(target, large, StepKind.BORROWED, inputs, throughput);
        List<List<String>> owned = checksums(target, small, COUNTED, inputs, variants);
        for (int i = 0; i < variants.size(); i++) {
            assertThat(owned.get(i)).as("with %s", variants.get(i)).isEqualTo(borrowed.get(i));
        }
    }

    private static List<List<String>> checksums(
            Target target,
            GroupSpec.Builder spec,
            StepKind<?> kind,
            Inputs.Stored inputs,
            List<DispatchOptions> variants) {
        int replicas = spec.build().spareSlots();
        try (TestGroup testGroup = TestGroup.open(target, spec, inputs.ranks())) {
            PlacementReference placement = replicas == 0
                    ? PlacementReference.current(testGroup)
                    : PlacementReference.random(testGroup, replicas, 1).install(testGroup);
            return variants.stream()
                    .map(options -> testGroup.checksums(
                            testGroup.roundTrip(placement.applyTo(testGroup.prepare(kind, inputs, options)))))
                    .toList();
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void bothOwnedFormsEqualABorrowedBatchOfTheSameGroup(Target target) {
        Inputs.Stored inputs = builder(target).tokens(13, 3, 0, 20).build();
        // With protocol AUTO, a borrowed batch of this group could take the low-latency protocol.
        var spec = TestGroup.spec(target, inputs).maxDecodeTokens(inputs.maxTokens());
        try (TestGroup testGroup = TestGroup.open(target, spec, inputs.ranks())) {
            for (DispatchOptions options : testGroup.allVariants()) {
                List<String> borrowed =
                        testGroup.checksums(testGroup.roundTrip(inputs, options.withProtocol(Protocol.THROUGHPUT)));
                for (StepKind<OwnedStep> kind : List.of(COUNTED, FIXED_SIZE)) {
                    assertThat(testGroup.checksums(testGroup.roundTrip(testGroup.prepare(kind, inputs, options))))
                            .as("%s with %s", kind, options)
                            .isEqualTo(borrowed);
                }
            }
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void unalignedAndStridedBuffersWithAnOddHiddenSize(Target target) {
        int hidden = 131;
        Inputs.Stored inputs = builder(target).hidden(hidden).tokens(13, 3, 0).build();
        try (TestGroup testGroup = openSmall(target, inputs)) {
            for (DispatchOptions options : testGroup.allVariants()) {
                // Contiguous rows of an odd size are unaligned too.
                List<String> contiguous =
                        testGroup.checksums(testGroup.roundTrip(testGroup.prepare(COUNTED, inputs, options)));
                List<OwnedStep> steps = testGroup.prepare(COUNTED, inputs, options);
                List<Tensor> gaps = testGroup.map(rank -> {
                    OwnedStep step = steps.get(rank.rank());
                    Tensor wide = rank.allocate(step.rows.type(), step.rows.size(0), hidden + 3);
                    step.overwrite(wide);
                    step.rows = columns(wide, 3, hidden);
                    step.scales = step.scales == null ? null : step.copyWithStrides(step.scales, 1, 7, 3);
                    step.tokens = step.copyWithStrides(step.tokens, 1, hidden + 2, 1);
                    step.outputStorage = step.copyWithStrides(step.outputStorage, 1, hidden + 4, 1);
                    step.result = step.copyWithStrides(step.result, 3, hidden + 1, 1);
                    return columns(wide, 0, 3);
                });
                assertThat(testGroup.checksums(testGroup.roundTrip(steps))).isEqualTo(contiguous);
                testGroup.runOnEach(steps, step -> step.assertUnwritten(gaps.get(step.rank())));
            }
        }
    }

    private static Tensor columns(Tensor matrix, long first, long count) {
        return Tensor.ofAddress(
                        matrix.address() + first * matrix.type().bytes(),
                        matrix.device(),
                        matrix.type(),
                        matrix.size(0),
                        count)
                .withStrides(matrix.stride(0), 1);
    }

    @OnTargets(paths = {FULL, PROXY})
    void idsMayBeInt64AndGlobalAndAreMinusOnePastTheLastRow(Target target) {
        Inputs.Stored inputs = builder(target).tokens(13, 3, 0).build();
        Inputs.Stored gradients = builder(target).tokens(13, 3, 0).seed(1).build();
        int replicas = target.ranksWithLanes();
        try (TestGroup testGroup =
                TestGroup.open(target, smallWindow(target, inputs).spareSlots(replicas), inputs.ranks())) {
            PlacementReference placement = PlacementReference.current(testGroup);
            for (int variant = 0; variant < 6; variant++) {
                List<OwnedStep> steps =
                        placement.applyTo(testGroup.prepare(COUNTED, inputs, BOTH_LAYOUTS.get(variant % 2)));
                for (OwnedStep step : steps) {
                    // The ranks need not agree on the form of their ids.
                    int form = (variant / 2 + step.rank()) % 3;
                    step.spareRows = 5;
                    step.globalIds = form != 0;
                    if (form != 1) {
                        step.useInt64Ids();
                    }
                }
                testGroup.roundTrip(steps);
                // A replay gives the ids of the placement that the handle was filled under.
                placement =
                        PlacementReference.random(testGroup, replicas, variant).install(testGroup);
                testGroup.roundTrip(testGroup.prepareReplay(steps, gradients));
            }
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void onlyTheRowsAndTheHandlesMemoryAreRequired(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = openSmall(target, inputs)) {
            for (DispatchOptions options : BOTH_LAYOUTS) {
                List<OwnedStep> steps = testGroup.dispatch(testGroup.prepare(COUNTED, inputs, options));
                testGroup.runOnEach(steps, step -> {
                    step.overwriteBuffers();
                    step.overwrite(step.handleMemory);
                    step.editBuffers = all -> BatchBuffers.of(step.given(step.rows))
                            .withHandleMemory(step.handleMemory.slice(0, step.handleBytes));
                });
                testGroup.runOnEach(steps, RankStep::dispatch);
                testGroup.runOnEach(
                        steps,
                        step -> assertThat(HostTensor.download(step.lane, step.given(step.rows))
                                        .bytes())
                                .isEqualTo(step.hostBatch.rows().bytes()));
                testGroup.combine(steps);
            }
        }
    }

    /** The reference checks that a borrowed batch's ids are -1 past its last row, whatever the window held before. */
    @OnTargets(paths = {FULL, PROXY})
    void borrowedBatchesBeforeAndAfterOwnedOnesSeeNoStaleIds(Target target) {
        Inputs.Stored large = builder(target).build();
        Inputs.Stored full = builder(target).tokens(MAX_TOKENS).seed(1).build();
        Inputs.Stored tiny = builder(target).tokens(1, 0).seed(2).build();
        try (TestGroup testGroup = openSmall(target, large)) {
            for (DispatchOptions owned : BOTH_LAYOUTS) {
                for (DispatchOptions borrowed : BOTH_LAYOUTS) {
                    testGroup.roundTrip(full, borrowed);
                    testGroup.dispatch(testGroup.prepare(COUNTED, tiny, owned));
                    testGroup.roundTrip(tiny, borrowed);
                    List<OwnedStep> steps = testGroup.dispatch(testGroup.prepare(COUNTED, large, owned));
                    testGroup.roundTrip(tiny, borrowed);
                    // The owned rows have outlasted the lane's later dispatch.
                    testGroup.runOnEach(steps, OwnedStep::checkDispatch);
                    testGroup.combine(steps);
                    testGroup.roundTrip(tiny, borrowed);
                }
            }
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void aReplayBringsGradientsToTheSameRows(Target target) {
        InputsBuilder inputsBuilder = builder(target);
        var spec = smallWindow(target, inputsBuilder.build())
                .rowTypes(DataType.BF16, DataType.FP32, DataType.FP8_E4M3)
                .maxReceivedRows(3L * target.ranksWithLanes())
                .lanes(2);
        try (TestGroup testGroup = TestGroup.open(target, spec, target.ranksWithLanes())) {
            for (DispatchOptions options : testGroup.allVariants()) {
                Inputs.Stored inputs = inputsBuilder.type(DataType.BF16).seed(0).build();
                List<OwnedStep> forward = testGroup.roundTrip(testGroup.prepare(COUNTED, inputs, options));
                // Only the handle has the routing now.
                testGroup.runOnEach(forward, step -> {
                    step.overwrite(step.ids);
                    step.overwrite(step.weights);
                    step.overwriteBuffers();
                });
                Inputs.Stored gradients =
                        inputsBuilder.type(DataType.FP32).seed(1).build();
                List<HandleStep> backward = testGroup.prepareReplay(forward, gradients);
                backward.forEach(step -> step.lane = step.group.lane(1));
                testGroup.roundTrip(backward);
                testGroup.combine(forward);
            }
        }
    }

    /** No rank waits for its stream, or for another rank, between these calls. */
    @OnTargets(paths = {FULL, PROXY})
    void callsFollowEachOtherWithNoWaitBetweenThem(Target target) {
        InputsBuilder inputsBuilder = builder(target);
        try (TestGroup testGroup = openSmall(target, inputsBuilder.build())) {
            List<List<OwnedStep>> batches = new ArrayList<>();
            for (int i = 0; i < 4; i++) {
                Inputs.Stored inputs =
                        inputsBuilder.seed(i).tokens(9 + i, 3, 14).build();
                batches.add(testGroup.dispatch(testGroup.prepare(COUNTED, inputs, BOTH_LAYOUTS.get(i % 2))));
                testGroup.runOnEach(batches.get(i), OwnedStep::overwriteBuffers);
            }
            testGroup.run(rank -> {
                for (int i = 0; i < batches.size(); i++) {
                    batches.get(i).get(rank.rank()).dispatch();
                    batches.get(i / 2).get(rank.rank()).combine();
                }
                batches.get(3).get(rank.rank()).combine();
                batches.get(2).get(rank.rank()).combine();
            });
            for (List<OwnedStep> steps : batches) {
                testGroup.runOnEach(steps, OwnedStep::checkDispatch);
                testGroup.runOnEach(steps, RankStep::checkCombine);
            }
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void graphsReplayTheFixedSizeFormWithChangingRouting(Target target) {
        InputsBuilder inputsBuilder = builder(target).tokens(MAX_TOKENS, 3, 0);
        try (TestGroup testGroup = openSmall(target, inputsBuilder.build());
                GraphRecorder recorder = new GraphRecorder(testGroup)) {
            for (DispatchOptions options : List.of(BY_TOKEN, PADDED.withCastToFp8(true))) {
                List<OwnedStep> steps = testGroup.prepare(FIXED_SIZE, inputsBuilder.build(), options);
                List<Runnable> dispatches = record(testGroup, recorder, steps, RankStep::dispatch);

                List<Runnable> combines = record(testGroup, recorder, steps, RankStep::combine);
                for (int replay = 0; replay < Targets.size(8, 4); replay++) {
                    int hot = replay % 2 == 0 ? Integer.MAX_VALUE : 2;
                    Inputs.Stored inputs = inputsBuilder
                            .seed(replay)
                            .router((token, k, drawn) -> drawn % hot)
                            .build();
                    testGroup.runOnEach(steps, step -> step.load(inputs));
                    replayAndCheck(testGroup, steps, dispatches, combines);
                }
            }
        }
    }

    @OnTargets(paths = {FULL, PROXY})
    void aGraphThatOverflowsTheCapacityOrTheTensorIsRejectedAndCanBeReplayedAgain(Target target) {
        int ranks = target.ranksWithLanes();
        int rows = MAX_TOKENS * ranks;
        InputsBuilder inputsBuilder =
                builder(target).experts(ranks).tokens(MAX_TOKENS).router((token, k, drawn) -> k == 0 ? 1 : -1);
        Inputs.Stored over = inputsBuilder.build();
        Inputs.Stored fits = inputsBuilder.build();
        fits.ids(0).setLong(0, 0);
        for (boolean smallTensor : List.of(false, true)) {
            var spec = smallWindow(target, over).maxReceivedRows(smallTensor ? rows : rows - 1);
            try (TestGroup testGroup = TestGroup.open(target, spec, ranks);
                    GraphRecorder recorder = new GraphRecorder(testGroup)) {
                for (DispatchOptions options : List.of(BY_TOKEN, BY_EXPERT)) {
                    List<OwnedStep> steps = testGroup.prepare(FIXED_SIZE, fits, options);
                    testGroup.onRank(steps, 1, step -> step.bufferRows = smallTensor ? rows - 1 : rows);
                    List<Runnable> dispatches = record(testGroup, recorder, steps, RankStep::dispatch);
                    List<Runnable> combines = record(testGroup, recorder, steps, RankStep::combine);
                    replayAndCheck(testGroup, steps, dispatches, combines);

                    testGroup.runOnEach(steps, step -> step.load(over));
                    Rejection.of(testGroup, rank -> dispatches.get(rank.rank()).run())
                            .hasCode(Code.OVER_CAPACITY)
                            .blames(1)
                            .hasDetail("rows", rows)
                            .hasDetail("capacity", rows - 1);
                    testGroup.runOnEach(steps, OwnedBatchesTest::checkIsEmpty);
                    // The handle must not go on standing for the batch of the previous replay.
                    Rejection.ofCombine(testGroup, steps).hasCode(Code.INVALID_HANDLE);

                    testGroup.runOnEach(steps, step -> step.load(fits));
                    replayAndCheck(testGroup, steps, dispatches, combines);
                }
            }
        }
    }

    /** The kernels that follow a rejected dispatch in a graph still run, so they must find an empty batch. */
    private static void checkIsEmpty(OwnedStep step) {
        step.checkNothingIsOverrun();
        assertThat(HostTensor.download(step.lane, step.rowCount).longs()).containsOnly(0);
        assertThat(HostTensor.download(step.lane, step.expertCounts).longs()).containsOnly(0);
        assertThat(HostTensor.download(step.lane, step.given(step.rowIds)).longs())
                .containsOnly(-1);
    }

    private static List<Runnable> record(
            TestGroup testGroup, GraphRecorder recorder, List<OwnedStep> steps, Consumer<OwnedStep> call) {
        return testGroup.mapOnCallingThread(
                rank -> recorder.record(rank, rank, () -> call.accept(steps.get(rank.rank()))));
    }

    private static void replayAndCheck(
            TestGroup testGroup, List<OwnedStep> steps, List<Runnable> dispatches, List<Runnable> combines) {
        testGroup.run(rank -> dispatches.get(rank.rank()).run());
        testGroup.runOnEach(steps, RankStep::checkDispatchAndRunExperts);
        testGroup.run(rank -> combines.get(rank.rank()).run());
        testGroup.runOnEach(steps, step -> {
            step.checkCombine();
            step.group.check();
        });
    }
}
