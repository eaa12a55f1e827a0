package io.ep4j.internal.cli.reference;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** The rows that a dispatch must bring to one rank, and the checks that it did. Checks throw {@link MismatchException}. */
public final class ExpectedBatch {
    private final Inputs inputs;
    private final int rank;
    private final DispatchOptions options;
    private final List<ExpectedRow> rows = new ArrayList<>();
    private final int[] counts;
    private final int[] ends;

    /**
     * What belongs in one row.
     *
     * @param index the row's number; in layout {@code MASKED}, counted through all experts
     * @param source the token's rank, or -1 in a padding row
     * @param expert the local expert, or -1 in a padding row or in layout {@code TOKEN}
     * @param weight the sum of the token's weights for that expert
     */
    public record ExpectedRow(int index, int source, int token, int expert, float weight) {
        boolean isPadding() {
            return source < 0;
        }
    }

    /**
     * Works out a rank's rows.
     *
     * @param maskedRows in layout {@code MASKED}, the rows that each expert has room for
     */
    public ExpectedBatch(Inputs inputs, int rank, DispatchOptions options, int maskedRows) {
        this.inputs = inputs;
        this.rank = rank;
        this.options = options;
        counts = new int[inputs.placement().count(rank)];
        ends = new int[counts.length];
        List<List<ExpectedRow>> byExpert = collect();
        for (int expert = 0; expert < counts.length; expert++) {
            counts[expert] = byExpert.get(expert).size();
            if (options.layout() == Layout.TOKEN) {
                continue;
            }
            int index = options.layout() == Layout.MASKED ? expert * maskedRows : rows.size();
            for (ExpectedRow expectedRow : byExpert.get(expert)) {
                rows.add(new ExpectedRow(
                        index++, expectedRow.source(), expectedRow.token(), expert, expectedRow.weight()));
            }
            ends[expert] = index;
            while (options.layout() == Layout.EXPERT && index % options.expertAlignment() != 0) {
                rows.add(new ExpectedRow(index++, -1, -1, -1, 0));
            }
        }
    }

    /** Returns each local expert's tokens in order; in layout TOKEN, also places them. */
    private List<List<ExpectedRow>> collect() {
        List<List<ExpectedRow>> byExpert = new ArrayList<>();
        for (int expert = 0; expert < counts.length; expert++) {
            byExpert.add(new ArrayList<>());
        }
        ContiguousPlacement contiguousPlacement = inputs.placement();
        int topK = inputs.topK();
        for (int source = 0; source < inputs.ranks(); source++) {
            HostTensor ids = inputs.ids(source);
            for (int token = 0; token < ids.size(0); token++) {
                boolean comes = false;
                for (int slot = token * topK; slot < (token + 1) * topK; slot++) {
                    int expert = contiguousPlacement.local(rank, ids.getLong(slot));
                    if (expert >= 0) {
                        float weight = inputs.weights(source).getFloat(slot);
                        addOrMerge(byExpert.get(expert), new ExpectedRow(-1, source, token, expert, weight));
                        comes = true;
                    }
                }
                if (comes && options.layout() == Layout.TOKEN) {
                    rows.add(new ExpectedRow(rows.size(), source, token, -1, 1));
                }
            }
        }
        return byExpert;
    }

    private static void addOrMerge(List<ExpectedRow> rows, ExpectedRow row) {
        ExpectedRow last = rows.isEmpty() ? null : rows.get(rows.size() - 1);
        if (last != null && last.source() == row.source() && last.token() == row.token()) {
            rows.set(
                    rows.size() - 1,
                    new ExpectedRow(-1, row.source(), row.token(), row.expert(), last.weight() + row.weight()));
        } else {
            rows.add(row);
        }
    }

    /** Returns the rows in use, in order, padding included. */
    public List<ExpectedRow> rows() {
        return List.copyOf(rows);
    }

    /** Checks everything: {@link #checkRouting}, and {@link #checkRow} for each row. */
    public void check(HostBatch hostBatch) {
        checkRouting(hostBatch.routing());
        for (ExpectedRow expectedRow : rows) {
            checkRow(expectedRow, hostBatch.row(expectedRow.index()));
        }
    }

    /** Checks counts, sources, ids and weights. */
    public void checkRouting(HostRouting hostRouting) {
        expect("the row count", -1, hostRouting.rowCount(), rows.size());
        expect("the number of local experts", -1, hostRouting.expertCounts().elements(), counts.length);
        for (int expert = 0; expert < counts.length; expert++) {
            expect(
                    "the count of local expert",
                    expert,
                    hostRouting.expertCounts().getLong(expert),
                    counts[expert]);
            if (hostRouting.expertEnds() != null) {
                expect(
                        "the end of local expert",
                        expert,
                        hostRouting.expertEnds().getLong(expert),
                        ends[expert]);
            }
        }
        for (ExpectedRow expectedRow : rows) {
            int row = expectedRow.index();
            expect("the source rank of row", row, hostRouting.sourceRanks().getLong(row), expectedRow.source());
            expect("the source token of row", row, hostRouting.sourceTokens().getLong(row), expectedRow.token());
            if (options.layout() == Layout.TOKEN) {
                checkSlots(expectedRow, hostRouting);
                continue;
            }
            if (!expectedRow.isPadding()) {
                expectWeight(row, hostRouting.weights().getFloat(row), expectedRow.weight());
            }
            if (hostRouting.expertIds() != null) {
                expect("the expert of row", row, hostRouting.expertIds().getLong(row), expectedRow.expert());
            }
        }
        HostTensor ids = hostRouting.expertIds();
        int width = options.layout() == Layout.TOKEN ? inputs.topK() : 1;
        for (int i = rows.size() * width; ids != null && i < ids.elements(); i++) {
            expect("an id in unused row", i / width, ids.getLong(i), -1);
        }
    }

    private void checkSlots(ExpectedRow expectedRow, HostRouting hostRouting) {
        HostTensor ids = hostRouting.requireExpertIds();
        for (int slot = 0; slot < inputs.topK(); slot++) {
            int sent = expectedRow.token() * inputs.topK() + slot;
            int got = expectedRow.index() * inputs.topK() + slot;
            int local = inputs.placement()
                    .local(rank, inputs.ids(expectedRow.source()).getLong(sent));
            expect("an id in row", expectedRow.index(), ids.getLong(got), local);
            expectWeight(
                    expectedRow.index(),
                    hostRouting.weights().getFloat(got),
                    inputs.weights(expectedRow.source()).getFloat(sent));
        }
    }

    /** Checks a row's channels and scales, bit for bit. */
    public void checkRow(ExpectedRow expectedRow, HostRow actual) {
        if (expectedRow.isPadding()) {
            requireZeros(expectedRow, actual.values());
            if (actual.scales() != null) {
                requireZeros(expectedRow, actual.scales());
            }
            return;
        }
        HostRow expected = inputs.delivered(expectedRow.source(), expectedRow.token(), options);
        DataType type = expected.values().type();
        if (actual.values().type() != type || actual.values().elements() != inputs.hidden()) {
            throw new MismatchException(rank, "row " + expectedRow.index(), actual.values(), expected.values());
        }
        ByteBuffer got = actual.values().bytes();
        ByteBuffer wanted = expected.values().bytes();
        for (int block = 0; block < expected.scaleBlocks(); block++) {
            int start = block * HostRow.SCALE_BLOCK;
            got.limit(expected.endOf(block) * type.bytes()).position(start * type.bytes());
            wanted.limit(got.limit()).position(got.position());
            int differs = got.mismatch(wanted);
            boolean same = differs < 0 && Float.compare(actual.scale(block), expected.scale(block)) == 0;
            if (same || (type != inputs.type() && expected.hasNonFinite(block))) {
                continue;
            }
            int channel = start + Math.max(differs, 0) / type.bytes();
            throw new MismatchException(
                    rank,
                    "channel " + channel + " of row " + expectedRow.index() + " (token " + expectedRow.token()
                            + " of rank " + expectedRow.source() + ")",
                    actual.values().getFloat(channel) + " with scale " + actual.scale(block),
                    expected.values().getFloat(channel) + " with scale " + expected.scale(block));
        }
    }

    private void requireZeros(ExpectedRow expectedRow, HostTensor part) {
        int differs = part.bytes().mismatch(ByteBuffer.allocate(part.bytes().remaining()));
        if (differs >= 0) {
            String what = "byte " + differs + " of " + part + " in padding row " + expectedRow.index();
            throw new MismatchException(rank, what, part.bytes().get(differs), 0);
        }
    }

    private void expectWeight(int row, float actual, float expected) {
        // Repeated ids' weights may be added in any order; a weight that only travels keeps its value.
        float slack = options.layout() == Layout.TOKEN ? 0 : inputs.topK() * Math.ulp(expected);
        if (Float.compare(actual, expected) != 0 && !(Math.abs(actual - expected) <= slack)) {
            throw new MismatchException(rank, "a weight in row " + row, actual, expected);
        }
    }

    private void expect(String what, int index, long actual, long expected) {
        if (actual != expected) {
            throw new MismatchException(rank, index < 0 ? what : what + " " + index, actual, expected);
        }
    }
}
