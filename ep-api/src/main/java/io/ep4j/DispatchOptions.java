package io.ep4j;

/**
 * What a dispatch delivers. Build one once and reuse it; all ranks pass the same to a call.
 *
 * @param expertAlignment in layout {@code EXPERT}, each expert's first row is a multiple of this
 * @param castToFp8 whether BF16, FP16 or FP32 tokens arrive as FP8 rows with scales
 * @param columnMajorScales whether a scale column is contiguous, with a 16-byte-aligned stride, as DeepGEMM reads it
 */
public record DispatchOptions(
        Layout layout,
        Protocol protocol,
        int expertAlignment,
        boolean castToFp8,
        ScaleFormat scaleFormat,
        boolean columnMajorScales) {
    private static final DispatchOptions DEFAULTS =
            new DispatchOptions(Layout.TOKEN, Protocol.AUTO, 1, false, ScaleFormat.FP32, false);

    public DispatchOptions {
        if (expertAlignment < 1) {
            throw new BadConfigException("expertAlignment is " + expertAlignment + "; it must be 1 or more");
        }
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
}
