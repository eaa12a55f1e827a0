package io.ep4j;

/** The format that a dispatch casts BF16, FP16 or FP32 tokens to, as it reads them. */
public enum Cast {
    /** The tokens arrive unchanged. */
    NONE,
    /** E4M3 rows, with a scale in the {@link ScaleFormat} for each 128 elements. */
    FP8,
    /** E4M3 rows, with a UE8M0 scale for each 32 elements. The scales are UINT8 {@code [N, hidden / 32]}. */
    MXFP8,
    /**
     * E2M1 rows, two elements to a byte, with an E4M3 scale for each 16 elements. The rows are UINT8 {@code [N, hidden
     * / 2]}, and the scales UINT8 {@code [N, hidden / 16]}.
     */
    NVFP4
}
