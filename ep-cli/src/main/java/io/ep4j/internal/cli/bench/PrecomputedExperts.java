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
 * Stands in for one rank's experts: outputs made once, and copied into the window between dispatch and combine. Each is
 * one of a few random rows, picked by the token and by who computed it, so a token's own rank can work out its sum.
 */
final class PrecomputedExperts {
    private static final int PATTERNS = 251;
    private static final int UPLOAD_BYTES = 8 << 20;

    private final ExpertGroup group;
    private final Inputs inputs;
    private final Layout layout;
    private final HostTensor patterns;
    private final Tensor outputs;

    /** The stretches of rows that lie evenly spaced in the window: one, or in layout MASKED one for each expert. */
    private final List<RowRange> stretches = new ArrayList<>();

    private record RowRange(int windowRow, int ownRow, int rows) {}

    /** Allocates and fills the outputs for a rank's rows. */
    PrecomputedExperts(ExpertGroup group, Inputs inputs, Layout layout, List<ExpectedRow> places) {
        this.group = group;
        this.inputs = inputs;
        this.layout = layout;
        patterns = RandomInputs.fill(HostTensor.zeros(DataType.BF16, PATTERNS, inputs.hidden()), PATTERNS);
        outputs = group.allocate(DataType.BF16, places.size(), inputs.hidden());
        HostTensor piece = HostTensor.zeros(DataType.BF16, UPLOAD_BYTES / 2 / inputs.hidden() + 1, inputs.hidden());
        for (int start = 0; start < places.size(); start += piece.size(0)) {
            int rows = Math.min(piece.size(0), places.size() - start);
            for (int row = 0; row < rows; row++) {
                ExpectedRow expectedRow = places.get(start + row);
                int maker = layout == Layout.TOKEN ? group.rank() : group.firstExpert() + expectedRow.expert();
                piece.row(row)
                        .bytes()
                        .put(pattern(expectedRow.source(), expectedRow.token(), maker)
                                .bytes());
            }
            group.copy(piece.slice(0, rows).view(), outputs.slice(start, start + rows));
        }
        int first = 0;
        for (int row = 1; row <= places.size(); row++) {
            if (row == places.size()
                    || (layout == Layout.MASKED
                            && places.get(row).expert() != places.get(first).expert())) {
                stretches.add(new RowRange(places.get(first).index(), first, row - first));
                first = row;
            }
        }
    }

    /** Puts the outputs in the window, in stream order. */
    void run(BatchViews views) {
        Tensor window = views.outputs();
        long rowBytes = (long) inputs.hidden() * DataType.BF16.bytes();
        long pitch = window.stride(window.dimensions() - 2) * DataType.BF16.bytes();
        for (RowRange rowRange : stretches) {
            long to = views.rowOf(window, rowRange.windowRow()).address();
            long from = outputs.address() + rowRange.ownRow() * rowBytes;
            group.device().copy(to, pitch, from, rowBytes, rowBytes, rowRange.rows(), group.stream());
        }
    }

    /** Returns what one of this rank's tokens must combine to. */
    ExpectedSum sumOf(int token) {
        ExpectedSum sum = new ExpectedSum(inputs.hidden());
        HostTensor ids = inputs.ids(group.rank()).row(token);
        Set<Integer> owners = new HashSet<>();
        for (int slot = 0; slot < ids.elements(); slot++) {
            int expert = (int) ids.getLong(slot);
            int owner = inputs.placement().owner(expert);
            if (layout != Layout.TOKEN) {
                float weight = inputs.weights(group.rank()).row(token).getFloat(slot);
                sum.add(weight, pattern(group.rank(), token, expert).floats());
            } else if (owners.add(owner)) {
                sum.add(1, pattern(group.rank(), token, owner).floats());
            }
        }
        return sum;
    }

    private HostTensor pattern(int source, int token, int maker) {
        return patterns.row(Math.floorMod(token + 37L * source + 101L * maker, PATTERNS));
    }
}
