package io.ep4j.internal.cli.bench;

import io.ep4j.DataType;
import io.ep4j.ExpertGroup;
import io.ep4j.Layout;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.ExpectedBatch.ExpectedRow;
import io.ep4j.internal.cli.reference.ExpectedSum;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.RandomInputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/**
 * Replaces one rank's experts in a benchmark. The outputs are computed once. For a borrowed batch they are copied into
 * the window between dispatch and combine.
 *
 * <p>Each output is one of a few random rows, called patterns. The pattern depends only on the token and on the
 * output's producer, which is the expert, or the rank in layout {@code TOKEN}. So the token's own rank can compute the
 * expected sum.
 */
final class PrecomputedExperts {
    private static final int PATTERNS = 251;
    private static final int UPLOAD_BYTES = 8 << 20;

    private final ExpertGroup group;
    private final Inputs inputs;
    private final Layout layout;
    private final HostTensor patterns;
    private final Tensor outputs;

    /**
     * The ranges of rows that are evenly spaced in the window: one for each expert in layout MASKED, and otherwise one.
     */
    private final List<RowRange> ranges = new ArrayList<>();

    private record RowRange(int windowRow, int ownRow, int rows) {}

    /** Allocates and fills the outputs for a rank's rows. */
    PrecomputedExperts(ExpertGroup group, Inputs inputs, Layout layout, List<ExpectedRow> expectedRows) {
        this.group = group;
        this.inputs = inputs;
        this.layout = layout;
        patterns = RandomInputs.fill(HostTensor.zeros(DataType.BF16, PATTERNS, inputs.hidden()), PATTERNS);
        outputs = group.allocate(DataType.BF16, expectedRows.size(), inputs.hidden());
        HostTensor piece = HostTensor.zeros(DataType.BF16, UPLOAD_BYTES / 2 / inputs.hidden() + 1, inputs.hidden());
        for (int start = 0; start < expectedRows.size(); start += piece.size(0)) {
            int rows = Math.min(piece.size(0), expectedRows.size() - start);
            for (int row = 0; row < rows; row++) {
                ExpectedRow expected = expectedRows.get(start + row);
                int producer = layout == Layout.TOKEN ? group.rank() : group.firstExpert() + expected.expert();
                HostTensor pattern = pattern(expected.source(), expected.token(), producer);
                piece.row(row).bytes().put(pattern.bytes());
            }
            group.copy(piece.slice(0, rows).view(), outputs.slice(start, start + rows));
        }
        int first = 0;
        for (int row = 1; row <= expectedRows.size(); row++) {
            ExpectedRow start = expectedRows.get(first);
            if (row == expectedRows.size()
                    || (layout == Layout.MASKED && expectedRows.get(row).expert() != start.expert())) {
                ranges.add(new RowRange(start.index(), first, row - first));
                first = row;
            }
        }
    }

    /** Returns the outputs, one for each expected row and in the same order. */
    Tensor outputs() {
        return outputs;
    }

    /** Copies the outputs into the window, in stream order. */
    void run(BatchViews views) {
        Tensor window = views.outputs();
        long rowBytes = (long) inputs.hidden() * DataType.BF16.bytes();
        long pitch = window.stride(window.dimensions() - 2) * DataType.BF16.bytes();
        for (RowRange range : ranges) {
            long to = views.rowOf(window, range.windowRow()).address();
            long from = outputs.address() + range.ownRow() * rowBytes;
            group.device().copy(to, pitch, from, rowBytes, rowBytes, range.rows(), group.stream());
        }
    }

    /** Returns the expected result of combine for one of this rank's tokens. */
    ExpectedSum sumOf(int token) {
        ExpectedSum sum = new ExpectedSum(inputs.hidden());
        HostTensor ids = inputs.ids(group.rank()).row(token);
        Set<Integer> owners = new HashSet<>();
        for (int choice = 0; choice < ids.elements(); choice++) {
            int expert = (int) ids.getLong(choice);
            int owner = inputs.placement().owner(expert);
            if (layout != Layout.TOKEN) {
                float weight = inputs.weights(group.rank()).row(token).getFloat(choice);
                sum.add(weight, pattern(group.rank(), token, expert).floats());
            } else if (owners.add(owner)) {
                sum.add(1, pattern(group.rank(), token, owner).floats());
            }
        }
        return sum;
    }

    /**
     * The factors are primes, like the number of patterns, so that nearby tokens, sources and producers get different
     * patterns.
     */
    private HostTensor pattern(int source, int token, int producer) {
        return patterns.row(Math.floorMod(token + 37L * source + 101L * producer, PATTERNS));
    }
}
