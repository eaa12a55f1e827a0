package io.ep4j.internal.runtime;

import io.ep4j.DataType;
import io.ep4j.Layout;
import io.ep4j.ScaleFormat;

/** The format of a batch's received rows. All ranks must ask for the same, which {@link Signatures} lets them check. */
public record RowFormat(Layout layout, DataType type, int alignment, ScaleFormat scaleFormat, boolean columnMajor) {
    @Override
    public String toString() {
        String aligned = alignment == 1 ? "" : " aligned to " + alignment;
        String order = columnMajor ? "column-major " : "";
        String scales = type == DataType.FP8_E4M3 ? " with " + order + scaleFormat + " scales" : "";
        return type + " rows" + scales + " in layout " + layout + aligned;
    }
}
