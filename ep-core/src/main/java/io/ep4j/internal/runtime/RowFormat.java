package io.ep4j.internal.runtime;

import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;

/** What a batch's rows look like. All ranks must agree on it, so it travels in each announcement as a signature. */
public record RowFormat(Layout layout, DataType type, int alignment, ScaleFormat scaleFormat, boolean columnMajor) {
    private static final int TYPE_SHIFT = 2;
    private static final int SCALE_SHIFT = 5;
    private static final int COLUMN_MAJOR_BIT = 1 << 7;
    private static final int ALIGNMENT_SHIFT = 8;

    /** Returns the signature of rows of this type under these options, leaving out those that have no effect. */
    public static int signature(DispatchOptions options, DataType type) {
        int alignment = options.layout() == Layout.EXPERT ? options.expertAlignment() : 1;
        int scales =
                options.scaleFormat().ordinal() << SCALE_SHIFT | (options.columnMajorScales() ? COLUMN_MAJOR_BIT : 0);
        return options.layout().ordinal()
                | type.ordinal() << TYPE_SHIFT
                | (type == DataType.FP8_E4M3 ? scales : 0)
                | (alignment - 1) << ALIGNMENT_SHIFT;
    }

    public static RowFormat of(int signature) {
        return new RowFormat(
                field(Layout.values(), signature & 3),
                field(DataType.values(), signature >> TYPE_SHIFT & 7),
                (signature >> ALIGNMENT_SHIFT) + 1,
                field(ScaleFormat.values(), signature >> SCALE_SHIFT & 3),
                (signature & COLUMN_MAJOR_BIT) != 0);
    }

    /** A signature may have come from a peer, and is then only described. */
    private static <E> E field(E[] values, int ordinal) {
        return values[Math.min(ordinal, values.length - 1)];
    }

    @Override
    public String toString() {
        String aligned = alignment == 1 ? "" : " aligned to " + alignment;
        String order = columnMajor ? "column-major " : "";
        String scales = type == DataType.FP8_E4M3 ? " with " + order + scaleFormat + " scales" : "";
        return type + " rows" + scales + " in layout " + layout + aligned;
    }
}
