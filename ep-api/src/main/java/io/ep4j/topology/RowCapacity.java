package io.ep4j.topology;

import io.ep4j.Layout;
import io.ep4j.LibraryMade;
import io.ep4j.internal.text.Format;
import java.util.Locale;

/**
 * How many rows a rank's window can receive in one layout, without padding. A borrowed batch, or an owned batch of a
 * fixed size, is rejected if it would bring any rank more rows.
 *
 * @param rows the capacity, which the spec's {@code maxReceivedRows} sets
 * @param worstCaseRows the most rows that any routing of {@code maxTokens} tokens from each rank can bring to one rank
 */
@LibraryMade
public record RowCapacity(Layout layout, long rows, long worstCaseRows) {
    /** Returns whether every routing fits, so that no dispatch can be over capacity. */
    public boolean isWorstCase() {
        return rows >= worstCaseRows;
    }

    @Override
    public String toString() {
        return "capacity in layout " + layout.name().toLowerCase(Locale.ROOT) + ": " + Format.count(rows, "row")
                + " a rank, " + (isWorstCase() ? "the worst case" : "below the worst case of " + worstCaseRows);
    }
}
