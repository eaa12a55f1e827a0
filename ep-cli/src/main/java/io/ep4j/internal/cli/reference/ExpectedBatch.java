package io.ep4j.internal.cli.reference;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.Layout;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/**
 * The rows that a dispatch must deliver to one rank, with methods that check a real batch against them. A failed check
 * throws {@link MismatchException}.
 */
public final class ExpectedBatch {
    private final Inputs inputs;
    private final int rank;
    private final DispatchOptions options;
    private final List<ExpectedRow> rows = new ArrayList<>();
    private final int[] counts;
    private final int[] ends;

    /**
     * The expected contents of one row.
     *
     * @param index the row's index; in layout {@code MASKED}, counted through all experts
     * @param source the token's rank, or -1 in a padding row
     * @param expert the local expert, or -1 in a padding row and in layout {@code TOKEN}
     * @param weight the sum of the token's weights for that expert
     */
    public record ExpectedRow(int index, int source, int token, int expert, float weight) {
        boolean isPadding() {
            return source < 0;
        }
    }

    /** Computes the rows of a group's rank. */
    public ExpectedBatch(Inputs inputs, ExpertGroup group, DispatchOptions options) {
        this(inputs, group.rank(), options, group.ranks() * group.spec().maxTokens());
    }

    /**
     * Computes a rank's rows.
     *
     * @param maskedRows in layout {@code MASKED}, the rows that each expert has room for
     */
    public ExpectedBatch(Inputs inputs, int rank, DispatchOptions options, int maskedRows) {
        this.inputs = inputs;
        this.rank = rank;
        this.options = options;
        counts = new int[inputs.placement().count(rank)];
        ends = new int[counts.length];
        List<List<ExpectedRow>> byExpert = collectByExpert();
        for (int expert = 0; expert < counts.length; expert++) {
            counts[expert] = byExpert.get(expert).size();
            if (options.layout() == Layout.TOKEN) {
                continue;
            }
            int index = options.layout() == Layout.MASKED ? expert * maskedRows : rows.size();
            for (ExpectedRow row : byExpert.get(expert)) {
                rows.add(new ExpectedRow(index++, row.source(), row.token(), expert, row.weight()));
            }
            ends[expert] = index;
            while (options.layout() == Layout.EXPERT && index % options.expertAlignment() != 0) {
                rows.add(new ExpectedRow(index++, -1, -1, -1, 0));
            }
        }
    }

    /**
     * Returns each local expert's tokens in order. In layout {@code TOKEN} it also adds each received token to the
     * rows.
     */
    private List<List<ExpectedRow>> collectByExpert() {
        List<List<ExpectedRow>> byExpert = new ArrayList<>();
        for (int expert = 0; expert < counts.length; expert++) {
            byExpert.add(new ArrayList<>());
        }
        ContiguousPlacement placement = inputs.placement();
        int topK = inputs.topK();
        for (int source = 0; source < inputs.ranks(); source++) {
            HostTensor ids = inputs.ids(source);
            for (int token = 0; token < ids.size(0); token++) {
                boolean received = false;
                for (int choice = token * topK; choice < (token + 1) * topK; choice++) {
                    int expert = placement.local(rank, ids.getLong(choice));
                    if (expert >= 0) {
                        float weight = inputs.weights(source).getFloat(choice);
                        addOrMerge(byExpert.get(expert), new ExpectedRow(-1, source, token, expert, weight));
                        received = true;
                    }
                }
                if (received && options.layout() == Layout.TOKEN) {
                    rows.add(new ExpectedRow(rows.size(), source, token, -1, 1));
                }
            }
        }
        return byExpert;
    }

    /** Appends a row to an expert's rows, or only adds its weight if the same token has already chosen this expert. */
    private static void addOrMerge(List<ExpectedRow> rows, ExpectedRow row) {
        ExpectedRow last = rows.isEmpty() ? null : rows.get(rows.size() - 1);
        if (last != null && last.source() == row.source() && last.token() == row.token()) {
            float weight = last.weight() + row.weight();
            rows.set(rows.size() - 1, new ExpectedRow(-1, row.source(), row.token(), row.expert(), weight));
        } else {
            rows.add(row);
        }
    }

    /** Returns the rows in use, in order, padding included. */
    public List<ExpectedRow> rows() {
        return List.copyOf(rows);
    }

    /** Checks a whole batch, with {@link #checkRouting} and with {@link #checkRow} for each row. */
    public void check(HostBatch batch) {
        checkRouting(batch.routing());
        for (ExpectedRow row : rows) {
            checkRow(row, batch.row(row.index()));
        }
    }

    /** Checks counts, sources, ids and weights. */
    public void checkRouting(HostRouting routing) {
        expect("the row count", -1, routing.rowCount(), rows.size());
        expect("the number of local experts", -1, routing.expertCounts().elements(), counts.length);
        for (int expert = 0; expert < counts.length; expert++) {
            expect("the count of local expert", expert, routing.expertCounts().getLong(expert), counts[expert]);
            if (routing.expertEnds() != null) {
                expect("the end of local expert", expert, routing.expertEnds().getLong(expert), ends[expert]);
            }
        }
        for (ExpectedRow row : rows) {
            int index = row.index();
            expect("the source rank of row", index, routing.sourceRanks().getLong(index), row.source());
            expect("the source token of row", index, routing.sourceTokens().getLong(index), row.token());
            if (options.layout() == Layout.TOKEN) {
                checkChoices(row, routing);
                continue;
            }
            if (!row.isPadding()) {
                expectWeight(index, routing.weights().getFloat(index), row.weight());
            }
            if (routing.expertIds() != null) {
                expect("the expert of row", index, routing.expertIds().getLong(index), row.expert());
            }
        }
        HostTensor ids = routing.expertIds();
        int width = options.layout() == Layout.TOKEN ? inputs.topK() : 1;
        for (int i = rows.size() * width; ids != null && i < ids.elements(); i++) {
            expect("an id in unused row", i / width, ids.getLong(i), -1);
        }
    }

    private void checkChoices(ExpectedRow row, HostRouting routing) {
        HostTensor ids = routing.requireExpertIds().row(row.index());
        HostTensor weights = routing.weights().row(row.index());
        HostTensor sentIds = inputs.ids(row.source()).row(row.token());
        HostTensor sentWeights = inputs.weights(row.source()).row(row.token());
        for (int k = 0; k < inputs.topK(); k++) {
            expect(
                    "an id in row",
                    row.index(),
                    ids.getLong(k),
                    inputs.placement().local(rank, sentIds.getLong(k)));
            expectWeight(row.index(), weights.getFloat(k), sentWeights.getFloat(k));
        }
    }

    /** Checks a row's elements and scales, bit for bit. */
    public void checkRow(ExpectedRow row, HostRow actual) {
        if (row.isPadding()) {
            requireZeros(row, actual.values());
            if (actual.scales() != null) {
                requireZeros(row, actual.scales());
            }
            return;
        }
        HostRow expected = inputs.delivered(row.source(), row.token(), options);
        DataType type = expected.values().type();
        if (actual.values().type() != type || actual.values().elements() != inputs.hidden()) {
            throw new MismatchException(rank, "row " + row.index(), actual.values(), expected.values());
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
            int element = start + Math.max(differs, 0) / type.bytes();
            throw new MismatchException(
                    rank,
                    "element " + element + " of row " + row.index() + " (token " + row.token() + " of rank "
                            + row.source() + ")",
                    actual.values().getFloat(element) + " with scale " + actual.scale(block),
                    expected.values().getFloat(element) + " with scale " + expected.scale(block));
        }
    }

    private void requireZeros(ExpectedRow row, HostTensor part) {
        int differs = part.bytes().mismatch(ByteBuffer.allocate(part.bytes().remaining()));
        if (differs >= 0) {
            String what = "byte " + differs + " of " + part + " in padding row " + row.index();
            throw new MismatchException(rank, what, part.bytes().get(differs), 0);
        }
    }

    private void expectWeight(int row, float actual, float expected) {
        // The weights of a repeated id may be added in any order. In layout TOKEN, weights are only copied and must be
        // exact.
        float tolerance = options.layout() == Layout.TOKEN ? 0 : inputs.topK() * Math.ulp(expected);
        if (Float.compare(actual, expected) != 0 && !(Math.abs(actual - expected) <= tolerance)) {
            throw new MismatchException(rank, "a weight in row " + row, actual, expected);
        }
    }

    private void expect(String what, int index, long actual, long expected) {
        if (actual != expected) {
            throw new MismatchException(rank, index < 0 ? what : what + " " + index, actual, expected);
        }
    }
}
