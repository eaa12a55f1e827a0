package io.ep4j.internal.cli.reference;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;

/**
 * The reference accepts a correct batch that is written out in full, and detects each way in which a batch can be
 * wrong.
 */
class ReferenceTest {
    private static final DispatchOptions PADDED =
            DispatchOptions.defaults().withLayout(Layout.EXPERT).withExpertAlignment(2);

    /** One rank, whose token 0 names expert 1 twice and whose token 1 goes to experts 0 and 1. */
    private static final Inputs INPUTS = new Inputs.Stored(
            2,
            List.of(new Inputs.RankInputs(
                    floats(DataType.BF16, 2, 1, 2, 3, 4),
                    null,
                    ints(2, 1, 1, 0, 1),
                    floats(DataType.FP32, 2, 0.25f, 0.5f, 1, 2))));

    private static HostBatch correctBatch() {
        return new HostBatch(
                Layout.EXPERT,
                new HostRouting(
                        4,
                        ints(1, 0, -1, 0, 0, 9),
                        ints(1, 1, -1, 0, 1, 9),
                        ints(1, 0, -1, 1, 1, -1),
                        floats(DataType.FP32, 1, 1, 0, 0.75f, 2, 9),
                        ints(1, 1, 2),
                        ints(1, 1, 4)),
                floats(DataType.BF16, 2, 3, 4, 0, 0, 1, 2, 3, 4),
                null);
    }

    @Test
    void aBatchIsCheckedInEveryPart() {
        ExpectedBatch expected = new ExpectedBatch(INPUTS, 0, PADDED, 0);
        expected.check(correctBatch());
        List<Consumer<HostBatch>> corruptions = List.of(
                batch -> batch.rows().setFloat(7, 4.03125f),
                batch -> batch.rows().setFloat(2, 1),
                batch -> batch.routing().sourceRanks().setLong(1, 0),
                batch -> batch.routing().sourceTokens().setLong(3, 0),
                batch -> batch.routing().requireExpertIds().setLong(2, 0),
                batch -> batch.routing().requireExpertIds().setLong(4, 1),
                batch -> batch.routing().weights().setFloat(2, 0.5f),
                batch -> batch.routing().expertCounts().setLong(0, 2),
                batch -> batch.routing().expertEnds().setLong(0, 2));
        for (Consumer<HostBatch> corruption : corruptions) {
            HostBatch batch = correctBatch();
            corruption.accept(batch);
            assertThatExceptionOfType(MismatchException.class).isThrownBy(() -> expected.check(batch));
        }
    }

    @Test
    void aSumMayBeRoundedButNotWrong() {
        Consumer<HostTensor> check =
                result -> ExpectedSum.checkLayer(INPUTS, 0, PADDED, ReferenceExperts.identity(), true, result);
        check.accept(floats(DataType.BF16, 2, 0.75f, 1.5f, 9, 12.0625f));
        for (float wrong : new float[] {12.25f, 8, Float.NaN, Float.POSITIVE_INFINITY}) {
            assertThatExceptionOfType(MismatchException.class)
                    .isThrownBy(() -> check.accept(floats(DataType.BF16, 2, 0.75f, 1.5f, 9, wrong)))
                    .withMessageContaining("element 1 of combined token 1");
        }
        assertThatExceptionOfType(MismatchException.class)
                .isThrownBy(() -> check.accept(floats(DataType.FP32, 2, 0.75f, 1.5f, 9, 12.0001f)));
    }

    @Test
    void scalesFollowTheLargestValueOfEachScaleBlock() {
        HostTensor values = HostTensor.zeros(DataType.FP32, 130);
        values.setFloat(5, -896);
        values.setFloat(129, 500);
        HostRow hostRow = new HostRow(values, null);
        assertThat(hostRow.castToFp8(ScaleFormat.FP32).scales().floats()).containsExactly(2, 500f / 448);
        HostRow packed = hostRow.castToFp8(ScaleFormat.PACKED_UE8M0);
        assertThat(packed.scales().longs()).containsExactly(0x8080);
        // 500 / 2 lies between the FP8 values 240 and 256.
        assertThat(packed.floats()[129]).isEqualTo(512);
        assertThat(packed.floats()[5]).isEqualTo(-896);
    }

    @Test
    void randomTokensHaveDistinctExpertsAndSkewMakesOnePopular() {
        ContiguousPlacement contiguousPlacement = new ContiguousPlacement(64, 2);
        assertThat(busiest(new RandomInputs(contiguousPlacement, 4, 6, 1000, 0, 1)))
                .isLessThan(100);
        assertThat(busiest(new RandomInputs(contiguousPlacement, 4, 6, 1000, 2, 1)))
                .isGreaterThan(900);
        RandomInputs all = new RandomInputs(contiguousPlacement, 64, 6, 3, 8, 1);
        assertThat(all.ids(1).row(2).longs()).doesNotHaveDuplicates();
        assertThat(all.part(1).tokens().row(2).bytes())
                .isEqualTo(all.token(1, 2).values().bytes())
                .isNotEqualTo(all.token(0, 2).values().bytes());
    }

    private static int busiest(Inputs inputs) {
        int[] counts = new int[inputs.placement().experts()];
        Arrays.stream(inputs.ids(0).longs()).forEach(id -> counts[(int) id]++);
        return Arrays.stream(counts).max().orElseThrow();
    }

    private static HostTensor floats(DataType type, int width, float... values) {
        HostTensor tensor = HostTensor.zeros(type, values.length / width, width);
        tensor.setFloats(values);
        return tensor;
    }

    private static HostTensor ints(int width, int... values) {
        HostTensor tensor = HostTensor.zeros(DataType.INT32, values.length / width, width);
        tensor.bytes().asIntBuffer().put(values);
        return tensor;
    }
}
