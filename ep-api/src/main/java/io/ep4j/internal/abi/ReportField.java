package io.ep4j.internal.abi;

/** Why a call was refused or a group ended. {@link #TEXT_BYTES} of UTF-8 follow, ended by a zero. */
public enum ReportField implements Field {
    /** A {@link Cause}, which says what the values mean. */
    CAUSE,
    RANK,
    /** The call's number on its lane. */
    CALL,
    FIRST,
    SECOND,
    THIRD;

    public static final int TEXT_BYTES = 336;
    public static final int REPORT_BYTES = 384;

    @Override
    public String nativeType() {
        return this == CAUSE ? "Cause" : "int64_t";
    }
}
