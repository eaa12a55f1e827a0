package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.Cast;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.ExpectedBatch.ExpectedRow;
import io.ep4j.internal.cli.reference.ExpectedSum;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.DeliveryStep.Delivery;
import io.ep4j.internal.contract.DeliveryStep.Variant;
import io.ep4j.internal.contract.MicroscalingReference.ScaledRows;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.HexFormat;
import java.util.List;
import java.util.Random;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Runs steps whose rows have some format, and compares the bytes that arrive with those that must. */
final class FormatChecks {
    /** A format that dispatch does not interpret. The widths are in bytes, and a width of 0 means no scales. */
    record Opaque(DataType type, int rowBytes, int scaleBytes) {
        static Opaque ofBytes(int rowBytes, int scaleBytes) {
            return new Opaque(DataType.UINT8, rowBytes, scaleBytes);
        }

        /** Returns MXFP8, MXFP4 and NVFP4. */
        static List<Opaque> standard(int hidden) {
            return List.of(
                    new Opaque(DataType.FP8_E4M3, hidden, hidden / 32),
                    ofBytes(hidden / 2, hidden / 32),
                    ofBytes(hidden / 2, hidden / 16));
        }

        /** Returns random bytes, which differ between ranks. */
        ScaledRows random(int rank, int tokens) {
            Random random = new Random(31L * rowBytes + rank);
            return new ScaledRows(
                    randomBytes(random, type, tokens, rowBytes),
                    scaleBytes == 0 ? null : randomBytes(random, DataType.UINT8, tokens, scaleBytes));
        }

        private static HostTensor randomBytes(Random random, DataType type, int tokens, int width) {
            byte[] bytes = new byte[tokens * width];
            random.nextBytes(bytes);
            HostTensor tensor = HostTensor.zeros(type, tokens, width);
            tensor.bytes().put(bytes);
            return tensor;
        }
    }

    private FormatChecks() {}

    static void checkOpaque(
            TestGroup testGroup, Inputs.Stored inputs, Opaque format, List<Variant> variants, boolean unaligned) {
        List<ScaledRows> sent = IntStream.range(0, inputs.ranks())
                .mapToObj(rank -> format.random(rank, inputs.tokens(rank)))
                .toList();
        check(testGroup, inputs, variants, sent, step -> {
            ScaledRows own = sent.get(step.rank());
            step.tokens = upload(step, own.rows(), unaligned);
            if (own.scales() != null) {
                step.tokens = step.tokens.withScales(upload(step, own.scales(), unaligned));
            }
        });
    }

    /** Checks a cast. If {@code globalScale} is null, the options have none. */
    static void checkCast(
            TestGroup testGroup,
            Inputs.Stored inputs,
            Cast cast,
            Float globalScale,
            List<Variant> variants,
            boolean unaligned) {
        check(testGroup, inputs, variants, cast(inputs, cast, globalScale == null ? 1 : globalScale), step -> {
            step.tokens = upload(step, step.part().tokens(), unaligned);
            step.options = step.options.withCast(cast);
            if (globalScale != null) {
                step.options = step.options.withGlobalScale(scalar(globalScale).upload(step.group));
            }
        });
    }

    static List<ScaledRows> cast(Inputs.Stored inputs, Cast cast, float globalScale) {
        return inputs.parts().stream()
                .map(part -> cast == Cast.MXFP8
                        ? MicroscalingReference.castToMxfp8(part.tokens())
                        : MicroscalingReference.castToNvfp4(part.tokens(), globalScale))
                .toList();
    }

    /**
     * Runs a step in each variant.
     *
     * @param expected each rank's tokens as they must arrive
     */
    private static void check(
            TestGroup testGroup,
            Inputs.Stored inputs,
            List<Variant> variants,
            List<ScaledRows> expected,
            Consumer<RankStep> setArguments) {
        for (Variant variant : variants) {
            List<DeliveryStep> steps = DeliveryStep.prepare(testGroup, inputs, variant, step -> {
                setArguments.accept(step.rankStep);
                allocateBuffers(step, expected.get(0));
            });
            DeliveryStep.run(
                    testGroup,
                    steps,
                    step -> dispatch(step, expected.get(0).scales() != null),
                    FormatChecks::checkRouting,
                    step -> checkRows(step, expected),
                    DeliveryStep::combine,
                    FormatChecks::checkResult);
        }
    }

    /** Gives an owned batch rows and scales of a format. In a counted batch both are unaligned and strided. */
    static void allocateBuffers(DeliveryStep step, ScaledRows format) {
        if (!step.delivery.isOwned()) {
            return;
        }
        long rows = step.rows.size(0);
        boolean irregular = step.delivery == Delivery.OWNED_COUNTED;
        step.rows = upload(step.rankStep, filled(format.rows(), rows), irregular);
        if (format.scales() != null) {
            step.scales = upload(step.rankStep, filled(format.scales(), rows), irregular);
        }
    }

    /** Returns rows of the same type and width as {@code like}, in which no byte is zero. */
    private static HostTensor filled(HostTensor like, long rows) {
        HostTensor tensor = HostTensor.zeros(like.type(), rows, like.size(1));
        tensor.fill((byte) 0x71);
        return tensor;
    }

    private static Tensor upload(RankStep step, HostTensor tensor, boolean unaligned) {
        Tensor aligned = tensor.upload(step.group);
        return unaligned ? step.copyWithStrides(aligned, 1, tensor.size(1) + 3L, 1) : aligned;
    }

    static void dispatch(DeliveryStep step, boolean hasScales) {
        step.dispatch();
        if (hasScales) {
            borrowScales(step);
        }
    }

    static void borrowScales(DeliveryStep step) {
        if (!step.delivery.isOwned()) {
            step.scales = step.rankStep.batch.scales();
        }
    }

    /** Checks a borrowed batch's routing, which shares each record with the row and the scales. */
    private static void checkRouting(DeliveryStep step) {
        if (!step.delivery.isOwned()) {
            step.expectedBatch().checkRouting(new BatchViews(step.rankStep.batch).downloadRouting(step.rankStep.lane));
        }
    }

    static void checkRows(DeliveryStep step, List<ScaledRows> expected) {
        checkBytes(step, "row", step.rows, expected.stream().map(ScaledRows::rows));
        if (expected.get(0).scales() != null) {
            checkBytes(step, "the scales of row", step.scales, expected.stream().map(ScaledRows::scales));
        }
    }

    private static void checkBytes(DeliveryStep step, String what, Tensor received, Stream<HostTensor> bySource) {
        List<HostTensor> sent = bySource.toList();
        int width = sent.get(0).size(1);
        int last = step.rankStep.options.layout() == Layout.MASKED ? 2 : 1;
        assertThat(received.type()).isEqualTo(sent.get(0).type());
        assertThat(received.shape()).hasSize(last + 1).endsWith(width);
        if (!step.delivery.isOwned()) {
            assertThat(received.stride(last)).isEqualTo(1);
        }
        HostTensor actual = HostTensor.download(step.rankStep.lane, received);
        for (ExpectedRow row : step.expectedBatch().rows()) {
            assertThat(hex(actual.row(row.index())))
                    .as("%s %d on rank %d, from %s", what, row.index(), step.rank(), row)
                    .isEqualTo(
                            row.source() < 0
                                    ? "00".repeat(width)
                                    : hex(sent.get(row.source()).row(row.token())));
        }
    }

    static void checkResult(DeliveryStep step) {
        RankStep own = step.rankStep;
        ExpectedSum.checkLayer(
                own.inputs, own.rank(), DispatchOptions.defaults(), own.referenceExperts, true, own.downloadResult());
    }

    static String hex(HostTensor tensor) {
        byte[] bytes = new byte[tensor.bytes().remaining()];
        tensor.bytes().get(bytes);
        return HexFormat.of().formatHex(bytes);
    }

    static HostTensor scalar(float value) {
        HostTensor scalar = HostTensor.zeros(DataType.FP32, 1);
        scalar.setFloat(0, value);
        return scalar;
    }
}
