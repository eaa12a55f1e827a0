package io.ep4j.internal.command;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.withinPercentage;

import io.ep4j.DataType;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SafetensorsReader;
import java.util.Arrays;

/**
 * Compares one rank's part of an output file with a case's expected file, which independent programs wrote. The
 * expected file holds layout {@code token}, and the rows of the other layouts are derived from its ids.
 */
record CaseOutput(SafetensorsReader actual, SafetensorsReader expected, int rank, boolean fp8) {

    /**
     * Checks the combined tokens. A real model's expected results were computed entirely in FP32, so they get a wider
     * tolerance.
     */
    void checkCombined(boolean realModel) {
        HostTensor got = got("combined");
        HostTensor wanted = wanted("combined");
        assertThat(got.shape()).isEqualTo(wanted.shape());
        assertThat(got.type()).isEqualTo(DataType.BF16);
        double ofValue = realModel ? 0 : fp8 ? 0.08 : 0x1p-6;
        double ofLargest = realModel ? (fp8 ? 0.1 : 0.02) : fp8 ? 1e-5 : 0;
        for (int token = 0; token < wanted.size(0); token++) {
            float[] row = wanted.row(token).floats();
            float[] ours = got.row(token).floats();
            double largest = 0;
            for (float value : row) {
                largest = Math.max(largest, Math.abs(value));
            }
            for (int i = 0; i < row.length; i++) {
                if (!(Math.abs(ours[i] - row[i]) <= ofValue * Math.abs(row[i]) + ofLargest * largest)) {
                    throw new AssertionError(
                            "rank " + rank + ", token " + token + ", element " + i + ": " + ours[i] + " for " + row[i]);
                }
            }
        }
    }

    void checkByToken() {
        for (String name : new String[] {"recv_src_rank", "recv_src_token", "recv_topk_idx", "recv_topk_weights"}) {
            assertThat(got(name)).as(name).hasToString(wanted(name).toString());
            assertThat(got(name).bytes()).as(name).isEqualTo(wanted(name).bytes());
        }
        Rows ours = ourRows();
        Rows theirs = theirRows();
        assertThat(ours.x().shape()).isEqualTo(theirs.x().shape());
        for (int row = 0; row < theirs.x().size(0); row++) {
            checkRow(ours, row, theirs, row);
        }
    }

    /**
     * Checks layout {@code expert} or {@code masked}.
     *
     * @param maskedRows each expert's rows in layout {@code masked}, or 0
     */
    void checkByExpert(ContiguousPlacement contiguousPlacement, int alignment, int maskedRows) {
        Rows ours = ourRows();
        Rows theirs = theirRows();
        HostTensor ids = wanted("recv_topk_idx");
        long[] counts = new long[contiguousPlacement.count(rank)];
        int next = 0;
        for (int expert = 0; expert < counts.length; expert++) {
            int local = expert;
            for (int row = 0; row < ids.size(0); row++) {
                if (Arrays.stream(ids.row(row).longs()).anyMatch(id -> id == local)) {
                    checkRow(ours, next++, theirs, row);
                    counts[expert]++;
                }
            }
            for (; maskedRows > 0 ? next < (expert + 1) * maskedRows : next % alignment != 0; next++) {
                assertThat(ours.ranks().getLong(next) & ours.tokens().getLong(next))
                        .isEqualTo(-1);
                assertThat(ours.x().row(next).floats())
                        .isEqualTo(new float[theirs.x().size(1)]);
            }
        }
        assertThat(got("recv_expert_counts").longs()).isEqualTo(counts);
        long hidden = theirs.x().size(1);
        assertThat(ours.x().shape())
                .isEqualTo(maskedRows > 0 ? new long[] {counts.length, maskedRows, hidden} : new long[] {next, hidden});
        assertThat(ours.ranks().elements()).isEqualTo(next);
    }

    private record Rows(HostTensor x, HostTensor scales, HostTensor ranks, HostTensor tokens) {}

    private Rows ourRows() {
        return new Rows(got("recv_x"), fp8 ? got("recv_scales") : null, got("recv_src_rank"), got("recv_src_token"));
    }

    private Rows theirRows() {
        return new Rows(
                wanted(fp8 ? "recv_x_fp8" : "recv_x"),
                wanted("recv_scales"),
                wanted("recv_src_rank"),
                wanted("recv_src_token"));
    }

    private void checkRow(Rows ours, int ourRow, Rows theirs, int theirRow) {
        assertThat(ours.ranks().getLong(ourRow)).isEqualTo(theirs.ranks().getLong(theirRow));
        assertThat(ours.tokens().getLong(ourRow)).isEqualTo(theirs.tokens().getLong(theirRow));
        assertThat(ours.x().type()).isEqualTo(theirs.x().type());
        var got = ours.x().row(ourRow).bytes();
        var wanted = theirs.x().row(theirRow).bytes();
        // PyTorch rounds 448 / amax twice, so its FP8 values may differ by one code.
        for (int i = 0; i < wanted.limit(); i++) {
            if (Math.abs(got.get(i) - wanted.get(i)) > (fp8 ? 1 : 0)) {
                throw new AssertionError("rank " + rank + ": byte " + i + " of row " + ourRow + " is " + got.get(i)
                        + " for " + wanted.get(i));
            }
        }
        for (int block = 0; fp8 && block < theirs.scales().size(1); block++) {
            assertThat(ours.scales().row(ourRow).getFloat(block))
                    .isCloseTo(theirs.scales().row(theirRow).getFloat(block), withinPercentage(1e-4));
        }
    }

    private HostTensor got(String name) {
        return actual.read("rank" + rank + "." + name);
    }

    private HostTensor wanted(String name) {
        return expected.read("rank" + rank + "." + name);
    }
}
