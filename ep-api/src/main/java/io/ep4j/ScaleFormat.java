package io.ep4j;

/** How the scales of FP8 rows are computed and stored. There is one scale for each 128 elements of a row. */
public enum ScaleFormat {
    /** {@code amax / 448}, as FP32. */
    FP32,
    /** {@code amax / 448} rounded up to a power of two, as FP32. */
    POWER_OF_TWO,
    /** That power of two's biased exponent, as one byte; four to an INT32, the first in the lowest byte. */
    PACKED_UE8M0
}
