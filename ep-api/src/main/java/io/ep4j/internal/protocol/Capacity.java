package io.ep4j.internal.protocol;

import io.ep4j.DataType;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.internal.abi.Sizes;
import io.ep4j.internal.placement.Blocks;

/**
 * How many experts and rows a rank has room for, and how large a row is. The same on every rank.
 *
 * @param decodeTokens the low-latency protocol's tokens a rank; 0 if the group lacks it
 */
public record Capacity(GroupSpec spec, int ranks, int decodeTokens) {
    private static final long WORST_CASE_LIMIT_BYTES = 256L << 20;
    private static final int ROW_ALIGNMENT = 16;
    private static final int RECORD_ALIGNMENT = 128;

    /** Returns the slots for experts. */
    public Blocks slots() {
        return Blocks.ofSlots(spec, ranks);
    }

    public int localExperts(int rank) {
        return slots().size(rank);
    }

    /** Returns the most rows that a rank may receive in a layout, padding aside; 0 if the group lacks the layout. */
    long rows(Layout layout) {
        if (!spec.layouts().contains(layout)) {
            return 0;
        }
        if (layout == Layout.MASKED) {
            return localExperts(0) * maskedSlabRows();
        }
        int rowsPerToken = layout == Layout.TOKEN ? 1 : Math.min(spec.topK(), localExperts(0));
        long worst = (long) ranks * spec.maxTokens() * rowsPerToken;
        if (spec.maxReceivedRows() > 0) {
            return Math.min(worst, spec.maxReceivedRows());
        }
        boolean large = worst > WORST_CASE_LIMIT_BYTES / Math.max(1, Math.max(widestPitch(), outputPitch()));
        return large ? Math.min(worst, 2L * spec.maxTokens() * spec.topK()) : worst;
    }

    /** Returns {@link #rows} with room for each expert's padding. */
    long paddedRows(Layout layout, int alignment) {
        long rows = rows(layout);
        if (layout != Layout.EXPERT || rows == 0) {
            return rows;
        }
        return (rows + (long) localExperts(0) * (alignment - 1)) / alignment * alignment;
    }

    /** Returns no less than {@link #paddedRows} gives for any alignment that the spec allows. */
    long mostRows(Layout layout) {
        long rows = rows(layout);
        boolean padded = layout == Layout.EXPERT && rows > 0;
        return padded ? rows + (long) localExperts(0) * (spec.maxExpertAlignment() - 1) : rows;
    }

    long mostRows() {
        return Math.max(mostRows(Layout.TOKEN), Math.max(mostRows(Layout.EXPERT), mostRows(Layout.MASKED)));
    }

    /** Returns how many tokens can have two or more rows on one rank. */
    long bundles() {
        long rows = Math.max(rows(Layout.EXPERT), rows(Layout.MASKED));
        return Math.min(rows / 2, (long) ranks * spec.maxTokens());
    }

    long maskedSlabRows() {
        return (long) ranks * decodeTokens;
    }

    long pitch(DataType type) {
        return Arena.roundUp((long) spec.hidden() * type.bytes(), ROW_ALIGNMENT);
    }

    long widestPitch() {
        return spec.rowTypes().stream().mapToLong(this::pitch).max().orElseThrow();
    }

    long outputPitch() {
        return pitch(spec.outputType());
    }

    /** Returns the size of an output row as it returns over the network. */
    long replyBytes(boolean withGradients) {
        return outputPitch() + (withGradients ? Arena.roundUp((long) spec.topK() * Float.BYTES, ROW_ALIGNMENT) : 0);
    }

    /** Returns the scales to a row of this type. */
    int scales(DataType type) {
        return type == DataType.FP8_E4M3 ? (int) Arena.divideUp(spec.hidden(), Sizes.SCALE_BLOCK) : 0;
    }

    /** Returns where a record's row starts, after its routing and scales. */
    long recordRowAt(DataType type) {
        long header = Sizes.RECORD_SLOTS_AT + (long) spec.topK() * Sizes.SLOT_BYTES + (long) scales(type) * Float.BYTES;
        return Arena.roundUp(header, RECORD_ALIGNMENT);
    }

    long recordBytes(DataType type) {
        return Arena.roundUp(recordRowAt(type) + pitch(type), RECORD_ALIGNMENT);
    }

    long widestRecord() {
        return spec.rowTypes().stream().mapToLong(this::recordBytes).max().orElseThrow();
    }
}
