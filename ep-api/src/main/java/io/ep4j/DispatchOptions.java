package io.ep4j;

import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The options of a dispatch, which say how its rows are delivered. Build one once and reuse it. All ranks pass the same
 * options to a call.
 */
public final class DispatchOptions {
    private static final DispatchOptions DEFAULTS =
            new DispatchOptions(Layout.TOKEN, Protocol.AUTO, 1, false, ScaleFormat.FP32, false);

    private final Layout layout;
    private final Protocol protocol;
    private final int expertAlignment;
    private final boolean castToFp8;
    private final ScaleFormat scaleFormat;
    private final boolean columnMajorScales;

    private DispatchOptions(
            Layout layout,
            Protocol protocol,
            int expertAlignment,
            boolean castToFp8,
            ScaleFormat scaleFormat,
            boolean columnMajorScales) {
        if (expertAlignment < 1) {
            throw new BadConfigException("expertAlignment is " + expertAlignment + "; it must be 1 or more");
        }
        this.layout = layout;
        this.protocol = protocol;
        this.expertAlignment = expertAlignment;
        this.castToFp8 = castToFp8;
        this.scaleFormat = scaleFormat;
        this.columnMajorScales = columnMajorScales;
    }

    /** Returns layout {@code TOKEN}, protocol {@code AUTO}, no alignment and no cast. */
    public static DispatchOptions defaults() {
        return DEFAULTS;
    }

    public DispatchOptions withLayout(Layout value) {
        return new DispatchOptions(value, protocol, expertAlignment, castToFp8, scaleFormat, columnMajorScales);
    }

    public DispatchOptions withProtocol(Protocol value) {
        return new DispatchOptions(layout, value, expertAlignment, castToFp8, scaleFormat, columnMajorScales);
    }

    public DispatchOptions withExpertAlignment(int value) {
        return new DispatchOptions(layout, protocol, value, castToFp8, scaleFormat, columnMajorScales);
    }

    public DispatchOptions withCastToFp8(boolean value) {
        return new DispatchOptions(layout, protocol, expertAlignment, value, scaleFormat, columnMajorScales);
    }

    public DispatchOptions withScaleFormat(ScaleFormat value) {
        return new DispatchOptions(layout, protocol, expertAlignment, castToFp8, value, columnMajorScales);
    }

    public DispatchOptions withColumnMajorScales(boolean value) {
        return new DispatchOptions(layout, protocol, expertAlignment, castToFp8, scaleFormat, value);
    }

    public Layout layout() {
        return layout;
    }

    public Protocol protocol() {
        return protocol;
    }

    /** Returns the alignment of each expert's first row in layout {@code EXPERT}, in rows. */
    public int expertAlignment() {
        return expertAlignment;
    }

    /** Returns whether BF16, FP16 or FP32 tokens arrive as FP8 rows with scales. */
    public boolean castToFp8() {
        return castToFp8;
    }

    public ScaleFormat scaleFormat() {
        return scaleFormat;
    }

    /** Returns whether a scale column is contiguous, with a 16-byte-aligned stride, as DeepGEMM reads it. */
    public boolean columnMajorScales() {
        return columnMajorScales;
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof DispatchOptions that && values().equals(that.values());
    }

    @Override
    public int hashCode() {
        return values().hashCode();
    }

    @Override
    public String toString() {
        return "DispatchOptions[layout=" + layout + ", protocol=" + protocol + ", expertAlignment=" + expertAlignment
                + ", castToFp8=" + castToFp8 + ", scaleFormat=" + scaleFormat + ", columnMajorScales="
                + columnMajorScales + "]";
    }

    private List<?> values() {
        return Arrays.asList(layout, protocol, expertAlignment, castToFp8, scaleFormat, columnMajorScales);
    }
}
