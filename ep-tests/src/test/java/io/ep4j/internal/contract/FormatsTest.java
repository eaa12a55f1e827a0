package io.ep4j.internal.contract;

import static io.ep4j.internal.contract.FormatChecks.allocateBuffers;
import static io.ep4j.internal.contract.FormatChecks.cast;
import static io.ep4j.internal.contract.FormatChecks.checkCast;
import static io.ep4j.internal.contract.FormatChecks.checkOpaque;
import static io.ep4j.internal.contract.FormatChecks.checkRows;
import static io.ep4j.internal.contract.FormatChecks.dispatch;
import static io.ep4j.internal.contract.FormatChecks.hex;
import static io.ep4j.internal.contract.FormatChecks.scalar;
import static io.ep4j.internal.contract.MicroscalingReference.MXFP8_BLOCK;
import static io.ep4j.internal.contract.MicroscalingReference.NVFP4_BLOCK;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.ep4j.BadCallException;
import io.ep4j.Cast;
import io.ep4j.DataType;
import io.ep4j.DeviceId;
import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.ScaleFormat;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SmallFloat;
import io.ep4j.internal.contract.DeliveryStep.Delivery;
import io.ep4j.internal.contract.DeliveryStep.Variant;
import io.ep4j.internal.contract.FormatChecks.Opaque;
import io.ep4j.internal.contract.MicroscalingReference.ScaledRows;
import io.ep4j.internal.contract.harness.GraphRecorder;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.IntStream;

/** Rows and scales of any width that dispatch carries unchanged, and the casts to MXFP8 and NVFP4. */
class FormatsTest {
    private static final List<DataType> WIDE = List.of(DataType.BF16, DataType.FP16, DataType.FP32);

    /** An odd number of MXFP8 scale blocks, so that no format's scales fill whole words. */
    private static final int HIDDEN = 17 * MXFP8_BLOCK;

    /** Long enough for a GPU to divide a row of any format between several warps. */
    private static final int LONG_HIDDEN = 137 * MXFP8_BLOCK;

    private static final List<Variant> BORROWED = Variant.of(Delivery.BORROWED);
    private static final List<Variant> BORROWED_AND_OWNED =
            Variant.of(Delivery.BORROWED, Delivery.OWNED_FIXED, Delivery.OWNED_COUNTED);
    private static final List<Variant> ONE_VARIANT = BORROWED.subList(0, 1);

    @OnTargets
    void mxfp8Mxfp4AndNvfp4RowsArriveUnchanged(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            Opaque.standard(HIDDEN).forEach(format -> checkOpaque(testGroup, inputs, format, Variant.all(), false));
        }
    }

    @OnTargets
    void rowsAndScalesOfOddWidthsArriveUnchanged(Target target) {
        Inputs.Stored inputs = builder(target).build();
        int maxScaleBytes = 71;
        List<Opaque> formats = List.of(
                Opaque.ofBytes(2 * HIDDEN, maxScaleBytes),
                Opaque.ofBytes(1, 1),
                Opaque.ofBytes(513, 3),
                Opaque.ofBytes(3, maxScaleBytes),
                Opaque.ofBytes(37, 0),
                new Opaque(DataType.FP8_E4M3, HIDDEN, 5));
        try (TestGroup testGroup =
                TestGroup.open(target, spec(target, inputs).maxScaleBytes(maxScaleBytes), inputs.ranks())) {
            formats.forEach(format -> checkOpaque(testGroup, inputs, format, BORROWED_AND_OWNED, false));
        }
    }

    @OnTargets
    void longRowsAndTheirScalesMayBeUnalignedAndStrided(Target target) {
        Inputs.Stored inputs =
                builder(target).hidden(LONG_HIDDEN).tokens(3, 1, 0).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (Opaque format : Opaque.standard(LONG_HIDDEN)) {
                checkOpaque(testGroup, inputs, format, BORROWED_AND_OWNED, true);
            }
        }
    }

    @OnTargets
    void bothCastsMatchTheReferenceInEveryVariant(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            checkCast(testGroup, inputs, Cast.MXFP8, null, Variant.all(), false);
            checkCast(testGroup, inputs, Cast.NVFP4, 13.7f, Variant.all(), false);
        }
    }

    @OnTargets
    void bothCastsTakeLongRowsOfEveryTypeAlignedOrNot(Target target) {
        for (DataType type : WIDE) {
            Inputs.Stored inputs = builder(target)
                    .type(type)
                    .hidden(LONG_HIDDEN)
                    .tokens(3, 1, 0)
                    .build();
            try (TestGroup testGroup = open(target, inputs)) {
                for (boolean unaligned : new boolean[] {false, true}) {
                    checkCast(testGroup, inputs, Cast.MXFP8, null, BORROWED.subList(0, 2), unaligned);
                    checkCast(testGroup, inputs, Cast.NVFP4, null, BORROWED.subList(0, 2), unaligned);
                }
            }
        }
    }

    @OnTargets
    void theCastToNvfp4TakesAnOddNumberOfScaleBlocks(Target target) {
        for (int blocks : new int[] {1, 65}) {
            Inputs.Stored inputs = builder(target).hidden(blocks * NVFP4_BLOCK).build();
            try (TestGroup testGroup = open(target, inputs)) {
                checkCast(testGroup, inputs, Cast.NVFP4, null, BORROWED_AND_OWNED, false);
            }
        }
    }

    @OnTargets
    void theOptionsForFp8ScalesDoNotAffectUint8Scales(Target target) {
        Inputs.Stored inputs = builder(target).build();
        List<Variant> variants = BORROWED_AND_OWNED.stream()
                .map(variant -> new Variant(
                        variant.delivery(),
                        variant.options()
                                .withScaleFormat(ScaleFormat.PACKED_UE8M0)
                                .withColumnMajorScales(true)))
                .toList();
        try (TestGroup testGroup = open(target, inputs)) {
            checkOpaque(testGroup, inputs, Opaque.standard(HIDDEN).get(0), variants, false);
            checkCast(testGroup, inputs, Cast.MXFP8, null, variants, false);
        }
    }

    /** A backward pass may send its gradients in another format than the forward pass sent its tokens. */
    @OnTargets
    void aReplayMayHaveAnotherFormat(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : Variant.of(Delivery.BORROWED_HANDLE, Delivery.OWNED_FIXED, Delivery.OWNED_COUNTED)) {
                List<DeliveryStep> steps = DeliveryStep.prepare(testGroup, inputs, variant, step -> {});
                DeliveryStep.run(testGroup, steps, DeliveryStep::dispatch, DeliveryStep::combine);
                for (Cast cast : List.of(Cast.MXFP8, Cast.NVFP4)) {
                    List<ScaledRows> expected = cast(inputs, cast, 1);
                    DeliveryStep.run(
                            testGroup,
                            steps,
                            step -> {
                                step.rankStep.options = variant.options().withCast(cast);
                                step.rankStep.overwriteResult();
                                allocateBuffers(step, expected.get(0));
                            },
                            DeliveryStep::replay,
                            FormatChecks::borrowScales,
                            step -> checkRows(step, expected),
                            DeliveryStep::combine,
                            FormatChecks::checkResult);
                }
            }
        }
    }

    @OnTargets
    void aSpecNeedsOnlyTheRowTypeThatArrives(Target target) {
        Inputs.Stored inputs = builder(target).type(DataType.FP32).build();
        GroupSpec.Builder spec = DeliveryStep.spec(target, inputs).outputType(DataType.BF16);
        try (TestGroup testGroup = TestGroup.open(target, spec.rowTypes(DataType.FP8_E4M3), inputs.ranks())) {
            checkCast(testGroup, inputs, Cast.MXFP8, null, BORROWED_AND_OWNED, false);
        }
        spec.rowTypes(DataType.UINT8).maxScaleBytes(HIDDEN / NVFP4_BLOCK);
        try (TestGroup testGroup = TestGroup.open(target, spec, inputs.ranks())) {
            checkCast(testGroup, inputs, Cast.NVFP4, null, BORROWED_AND_OWNED, false);
            checkOpaque(testGroup, inputs, Opaque.ofBytes(HIDDEN, HIDDEN / NVFP4_BLOCK), BORROWED, false);
        }
    }

    @OnTargets
    void everyFormatPassesThroughTheWindowInRounds(Target target) {
        Inputs.Stored inputs = builder(target).tokens(23, 2, 9).build();
        GroupSpec.Builder spec = spec(target, inputs).maxTokens(4).maxDecodeTokens(4);
        List<Variant> counted = Variant.of(Delivery.OWNED_COUNTED);
        try (TestGroup testGroup = TestGroup.open(target, spec, inputs.ranks())) {
            Opaque.standard(HIDDEN).forEach(format -> checkOpaque(testGroup, inputs, format, counted, false));
            checkCast(testGroup, inputs, Cast.MXFP8, null, counted, false);
            checkCast(testGroup, inputs, Cast.NVFP4, 13.7f, counted, false);
        }
    }

    /** The bytes here were worked out from the definitions, so they check the reference too. */
    @OnTargets
    void theCastsGiveKnownBytes(Target target) {
        float[] ties = {0.25f, 0.75f, 1.25f, 1.75f, 2.5f, 3.5f, 5, 6, -0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
        Inputs.Stored inputs = inputsOf(target, DataType.BF16, List.of(ties, new float[] {450}, new float[] {0}));
        HostTensor tokens = inputs.parts().get(0).tokens();
        ScaledRows nvfp4 = MicroscalingReference.castToNvfp4(tokens, 2);
        assertThat(hex(nvfp4.rows())).startsWith("20426476" + "98badcfe");
        assertThat(hex(nvfp4.scales())).startsWith("4040" + "7171" + "0000");
        ScaledRows mxfp8 = MicroscalingReference.castToMxfp8(tokens);
        assertThat(hex(mxfp8.rows())).startsWith("58646a6e72767a7c" + "80e0e8ecf0f4f8fc");
        assertThat(hex(mxfp8.scales())).startsWith("79" + "80" + "00");
        try (TestGroup testGroup = open(target, inputs)) {
            checkCast(testGroup, inputs, Cast.NVFP4, 2f, ONE_VARIANT, false);
            checkCast(testGroup, inputs, Cast.MXFP8, null, ONE_VARIANT, false);
        }
    }

    /** The largest value of each scale block makes its scale 1, so the other values are rounded as they are. */
    @OnTargets
    void elementsRoundToNearestEvenAtEveryBoundary(Target target) {
        List<float[]> blocks = new ArrayList<>();
        for (int code = 0; code < 126; code++) {
            float tie = (SmallFloat.E4M3.decode(code) + SmallFloat.E4M3.decode(code + 1)) / 2;
            blocks.add(around(tie, 448));
        }
        for (float tie : new float[] {0.25f, 0.75f, 1.25f, 1.75f, 2.5f, 3.5f, 5}) {
            blocks.add(around(tie, 6));
        }
        // NVFP4's scale rounds down to 1 here, so the largest element saturates.
        blocks.add(around(6, 6.3f));
        checkBothCasts(target, DataType.FP32, blocks, 1);
    }

    @OnTargets
    void scalesRoundAtEveryBoundary(Target target) {
        List<float[]> blocks = new ArrayList<>();
        for (int step = 0; step < 3 * 127; step++) {
            int code = step / 3;
            float above = code == 126 ? 480 : SmallFloat.E4M3.decode(code + 1);
            float amax = 6 * (SmallFloat.E4M3.decode(code) + above) / 2;
            blocks.add(around(amax / 3, amax + (step % 3 - 1) * Math.ulp(amax)));
        }
        for (int exponent = -135; exponent <= 119; exponent++) {
            float amax = Math.scalb(448f, exponent);
            blocks.add(around(amax / 3, amax));
            blocks.add(around(amax / 3, Math.nextUp(amax)));
        }
        checkBothCasts(target, DataType.FP32, blocks, 1, 0.37f);
    }

    @OnTargets
    void theCastsTakeZerosExtremesNansAndInfinities(Target target) {
        List<float[]> blocks = new ArrayList<>();
        float[] amaxes = {0, Float.MIN_VALUE, 0x1p-133f, 0x1p-24f, 1e-3f, 65504, 0x1.fep127f, Float.MAX_VALUE};
        for (float amax : amaxes) {
            blocks.add(around(amax / 2, amax));
        }
        float[] notFinite = {Float.NaN, Float.POSITIVE_INFINITY, Float.NEGATIVE_INFINITY};
        for (int position = 0; position < MXFP8_BLOCK; position++) {
            float[] block = new float[MXFP8_BLOCK];
            Arrays.fill(block, -1.5f);
            blocks.add(block.clone());
            block[position] = notFinite[position % notFinite.length];
            blocks.add(block);
        }
        for (DataType type : WIDE) {
            checkBothCasts(target, type, blocks, 1, Float.MIN_VALUE, 1e-36f, 2688, Float.MAX_VALUE);
        }
    }

    @OnTargets
    void aGlobalScaleThatIsNotPositiveAndFiniteMakesEveryScaleNan(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs)) {
            for (float globalScale : new float[] {0, -1, Float.POSITIVE_INFINITY, Float.NaN}) {
                assertThat(cast(inputs, Cast.NVFP4, globalScale).get(0).scales().longs())
                        .containsOnly(0x7f);
                checkCast(testGroup, inputs, Cast.NVFP4, globalScale, ONE_VARIANT, false);
            }
        }
    }

    @OnTargets
    void aGraphReadsEachRanksGlobalScaleAtEveryReplay(Target target) {
        Inputs.Stored inputs = builder(target).build();
        try (TestGroup testGroup = open(target, inputs);
                GraphRecorder recorder = new GraphRecorder(testGroup)) {
            List<Tensor> globalScales = testGroup.map(rank -> scalar(1).upload(rank));
            for (Variant variant : Variant.of(Delivery.BORROWED, Delivery.OWNED_FIXED)) {
                List<DeliveryStep> steps = DeliveryStep.prepare(testGroup, inputs, variant, step -> {
                    step.rankStep.options =
                            variant.options().withCast(Cast.NVFP4).withGlobalScale(globalScales.get(step.rank()));
                    allocateBuffers(step, cast(inputs, Cast.NVFP4, 1).get(0));
                });
                List<Runnable> replays = testGroup.mapOnCallingThread(rank -> recorder.record(rank, rank, () -> {
                    DeliveryStep step = steps.get(rank.rank());
                    dispatch(step, true);
                    step.combine();
                }));
                for (float base : new float[] {3, 50}) {
                    List<ScaledRows> expected = IntStream.range(0, inputs.ranks())
                            .mapToObj(rank -> MicroscalingReference.castToNvfp4(
                                    inputs.parts().get(rank).tokens(), base + rank))
                            .toList();
                    DeliveryStep.run(
                            testGroup,
                            steps,
                            step -> step.rankStep.lane.copy(
                                    scalar(base + step.rank()).view(), globalScales.get(step.rank())),
                            step -> replays.get(step.rank()).run(),
                            step -> checkRows(step, expected),
                            FormatChecks::checkResult);
                }
            }
        }
    }

    @OnTargets
    void rowsOrScalesThatDoNotFitAreRejectedOnEveryRank(Target target) {
        Inputs.Stored inputs = builder(target).tokens(4).build();
        int maxScaleBytes = 36;
        try (TestGroup testGroup =
                TestGroup.open(target, spec(target, inputs).maxScaleBytes(maxScaleBytes), inputs.ranks())) {
            Rejections check = new Rejections(testGroup, inputs, bytes(100, 8));
            check.of(bytes(2 * HIDDEN + 1, 8), "tokens", "" + (2 * HIDDEN + 1), "" + 2 * HIDDEN);
            check.of(bytes(0, 8), "tokens");
            check.of(bytes(100, maxScaleBytes + 1), "" + (maxScaleBytes + 1), "maxScaleBytes");
            check.of(scales(step -> step.tokens.scales().slice(0, 3)), "scales");
            check.of(scales(step -> step.tokens.scales().withStrides(1, 4)), "scales");
            check.of(scales(step -> step.group.allocate(DataType.FP32, 4, 2)), "scales", "FP32");
            check.of(scales(step -> elsewhere(step.tokens.scales())), "scales", "cuda:63");
            check.of(step -> step.options = step.options.withCast(Cast.MXFP8), "MXFP8");
            checkOpaque(testGroup, inputs, Opaque.ofBytes(100, 8), ONE_VARIANT, false);
        }
    }

    @OnTargets
    void ranksThatDifferInWidthOrCastAreRejectedOnEveryRank(Target target) {
        Inputs.Stored inputs = builder(target).tokens(4).build();
        try (TestGroup testGroup = open(target, inputs)) {
            Rejections opaque = new Rejections(testGroup, inputs, bytes(100, 8));
            // The first two widths take as many words and 16-byte vectors as those of the other ranks.
            opaque.of(bytes(99, 8), "width");
            opaque.of(bytes(100, 7), "width");
            opaque.of(bytes(100, 0), "the same");
            Rejections mxfp8 = new Rejections(testGroup, inputs, castTo(Cast.MXFP8));
            mxfp8.of(castTo(Cast.FP8), "same options");
            mxfp8.of(castTo(Cast.NVFP4), "same options");
            mxfp8.of(castTo(Cast.NONE), "same options");
            checkCast(testGroup, inputs, Cast.MXFP8, null, ONE_VARIANT, false);
        }
    }

    @OnTargets
    void aCastThatTheSpecDoesNotAllowForIsRejectedOnEveryRank(Target target) {
        Inputs.Stored inputs = builder(target).tokens(4).build();
        assertCastRejected(target, inputs, TestGroup.spec(target, inputs).maxScaleBytes(64), Cast.NVFP4, "rowTypes");
        GroupSpec.Builder noFp8 = spec(target, inputs).rowTypes(DataType.BF16, DataType.UINT8);
        assertCastRejected(target, inputs, noFp8, Cast.MXFP8, "rowTypes");
        GroupSpec.Builder narrow = spec(target, inputs).maxScaleBytes(32);
        assertCastRejected(target, inputs, narrow, Cast.NVFP4, "maxScaleBytes");
        Inputs.Stored halfBlock = builder(target).tokens(4).hidden(48).build();
        assertCastRejected(target, halfBlock, spec(target, halfBlock), Cast.MXFP8, "32");
        Inputs.Stored quarterBlock = builder(target).tokens(4).hidden(40).build();
        assertCastRejected(target, quarterBlock, spec(target, quarterBlock).maxScaleBytes(8), Cast.NVFP4, "16");
    }

    @OnTargets
    void aGlobalScaleThatDoesNotFitIsRejectedOnEveryRank(Target target) {
        Inputs.Stored inputs = builder(target).tokens(4).build();
        try (TestGroup testGroup = open(target, inputs)) {
            Rejections check = new Rejections(testGroup, inputs, castTo(Cast.NVFP4));
            check.of(globalScale(step -> step.group.allocate(DataType.FP32, 2)), "global scale", "[1]");
            check.of(
                    globalScale(step -> step.group.allocate(DataType.FP32, 1)).andThen(castTo(Cast.MXFP8)),
                    "global scale",
                    "NVFP4");
            check.of(globalScale(step -> step.group.allocate(DataType.BF16, 1)), "global scale", "BF16");
            check.of(globalScale(step -> elsewhere(step.group.allocate(DataType.FP32, 1))), "global scale", "cuda:63");
            checkCast(testGroup, inputs, Cast.NVFP4, 2f, ONE_VARIANT, false);
        }
    }

    @OnTargets
    void ownedBuffersOfAnotherFormatAreRejectedOnEveryRank(Target target) {
        Inputs.Stored inputs = builder(target).build();
        ScaledRows nvfp4 = cast(inputs, Cast.NVFP4, 1).get(0);
        List<Opaque> wrongFormats = List.of(
                Opaque.ofBytes(HIDDEN / 2 - 1, HIDDEN / 16),
                Opaque.ofBytes(HIDDEN / 2, HIDDEN / 16 - 1),
                Opaque.ofBytes(HIDDEN / 2, 0),
                new Opaque(DataType.FP8_E4M3, HIDDEN / 2, HIDDEN / 16));
        try (TestGroup testGroup = open(target, inputs)) {
            for (Variant variant : Variant.of(Delivery.OWNED_FIXED, Delivery.OWNED_COUNTED)) {
                for (Opaque wrong : wrongFormats) {
                    List<DeliveryStep> steps = DeliveryStep.prepare(testGroup, inputs, variant, step -> {
                        step.rankStep.options = variant.options().withCast(Cast.NVFP4);
                        allocateBuffers(step, step.rank() == 1 ? wrong.random(0, 1) : nvfp4);
                    });
                    List<String> errors = testGroup.map(rank -> {
                        BadCallException error = catchThrowableOfType(BadCallException.class, () -> {
                            steps.get(rank.rank()).dispatch();
                            rank.check();
                        });
                        rank.check();
                        return error == null ? "no error" : error.getMessage();
                    });
                    assertAllSay(errors, "rank 1", wrong.scaleBytes() == HIDDEN / 16 ? "rows" : "scales");
                }
                checkCast(testGroup, inputs, Cast.NVFP4, null, List.of(variant), false);
            }
        }
    }

    /** Some choices are skipped, and random ids repeat often. */
    private static InputsBuilder builder(Target target) {
        return InputsBuilder.forTarget(target)
                .hidden(HIDDEN)
                .tokens(7, 3, 0, 5)
                .router((token, k, drawn) -> (token + k) % 5 == 4 ? -1 : drawn);
    }

    private static GroupSpec.Builder spec(Target target, Inputs.Stored inputs) {
        return DeliveryStep.spec(target, inputs)
                .rowTypes(inputs.type(), DataType.FP8_E4M3, DataType.UINT8)
                .maxScaleBytes(Math.max(inputs.hidden() / NVFP4_BLOCK, 4));
    }

    private static TestGroup open(Target target, Inputs.Stored inputs) {
        return TestGroup.open(target, spec(target, inputs), inputs.ranks());
    }

    /** Returns a value and its two neighbours in FP32, with both signs, and then the largest value of a scale block. */
    private static float[] around(float value, float amax) {
        float down = Math.max(Math.nextDown(value), 0);
        float up = Math.min(Math.nextUp(value), amax);
        return new float[] {value, down, up, -value, -down, -up, -0f, amax};
    }

    /** Returns inputs in which only rank 0 has tokens. Each pattern is repeated to fill one scale block of MXFP8. */
    private static Inputs.Stored inputsOf(Target target, DataType type, List<float[]> patterns) {
        int[] counts = new int[target.ranksOr(2)];
        counts[0] = 1 + patterns.size() * MXFP8_BLOCK / HIDDEN;
        Inputs.Stored inputs = InputsBuilder.ofRanks(counts.length)
                .type(type)
                .hidden(HIDDEN)
                .tokens(counts)
                .build();
        HostTensor tokens = inputs.parts().get(0).tokens();
        for (int i = 0; i < patterns.size() * MXFP8_BLOCK; i++) {
            float[] pattern = patterns.get(i / MXFP8_BLOCK);
            tokens.setFloat(i, pattern[i % pattern.length]);
        }
        return inputs;
    }

    private static void checkBothCasts(Target target, DataType type, List<float[]> patterns, float... globalScales) {
        Inputs.Stored inputs = inputsOf(target, type, patterns);
        try (TestGroup testGroup = open(target, inputs)) {
            for (boolean unaligned : new boolean[] {false, true}) {
                checkCast(testGroup, inputs, Cast.MXFP8, null, ONE_VARIANT, unaligned);
                for (float globalScale : globalScales) {
                    checkCast(testGroup, inputs, Cast.NVFP4, globalScale, ONE_VARIANT, unaligned);
                }
            }
        }
    }

    /** Dispatches in which every rank's arguments are set by {@code valid}, and rank 1's are then changed. */
    private record Rejections(TestGroup testGroup, Inputs.Stored inputs, Consumer<RankStep> valid) {
        void of(Consumer<RankStep> change, String... words) {
            for (Variant variant : BORROWED.subList(0, 2)) {
                List<RankStep> steps = testGroup.prepare(inputs, variant.options());
                testGroup.runOnEach(steps, valid);
                testGroup.onRank(steps, 1, change);
                List<String> errors =
                        testGroup.map(rank -> steps.get(rank.rank()).rejectedDispatch());
                assertAllSay(errors, "rank 1", words);
            }
        }
    }

    private static void assertCastRejected(
            Target target, Inputs.Stored inputs, GroupSpec.Builder spec, Cast cast, String word) {
        try (TestGroup testGroup = TestGroup.open(target, spec, inputs.ranks())) {
            List<RankStep> steps = testGroup.prepare(inputs, DispatchOptions.defaults());
            testGroup.onRank(steps, 0, castTo(cast));
            assertAllSay(testGroup.map(rank -> steps.get(rank.rank()).rejectedDispatch()), "rank 0", word);
            testGroup.roundTrip(inputs, DispatchOptions.defaults());
        }
    }

    private static void assertAllSay(List<String> errors, String culprit, String... words) {
        assertThat(errors).containsOnly(errors.get(0));
        assertThat(errors.get(0)).containsPattern(culprit + "\\b").contains(words);
    }

    private static Consumer<RankStep> bytes(int rowBytes, int scaleBytes) {
        return step -> {
            long tokens = step.tokens.size(0);
            step.tokens = step.group.allocate(DataType.UINT8, tokens, rowBytes);
            if (scaleBytes > 0) {
                step.tokens = step.tokens.withScales(step.group.allocate(DataType.UINT8, tokens, scaleBytes));
            }
        };
    }

    private static Consumer<RankStep> scales(Function<RankStep, Tensor> scales) {
        return step -> step.tokens = step.tokens.withScales(scales.apply(step));
    }

    private static Consumer<RankStep> castTo(Cast cast) {
        return step -> step.options = step.options.withCast(cast);
    }

    private static Consumer<RankStep> globalScale(Function<RankStep, Tensor> globalScale) {
        return step -> step.options = step.options.withGlobalScale(globalScale.apply(step));
    }

    private static Tensor elsewhere(Tensor tensor) {
        return Tensor.ofAddress(tensor.address(), DeviceId.cuda(63), tensor.type(), tensor.shape());
    }
}
