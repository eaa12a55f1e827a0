package io.ep4j;

/** How an all-reduce combines the ranks' elements. */
public enum Reduction {
    /** The sum. Floats are summed in FP32 in a fixed order. Integers are exact, and wrap. */
    SUM,
    /** The least element, exactly. The result is NaN if any rank's element is NaN, and -0 is less than +0. */
    MIN,
    /** The greatest element, exactly. The result is NaN if any rank's element is NaN, and +0 is greater than -0. */
    MAX
}
