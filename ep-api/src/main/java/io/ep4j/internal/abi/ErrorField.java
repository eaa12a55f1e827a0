package io.ep4j.internal.abi;

/**
 * An error report: why a call was rejected, or why the group ended. The members are followed by {@link #TEXT_BYTES} of
 * ASCII text, which a zero byte ends.
 */
public enum ErrorField implements Field {
    /** An {@link ErrorCode}, which says what the three values mean. */
    CODE,
    RANK,
    /** The call's number on its call queue. */
    CALL_NUMBER,
    FIRST,
    SECOND,
    THIRD;

    public static final int TEXT_BYTES = 336;
    public static final int REPORT_BYTES = 384;

    @Override
    public String nativeType() {
        return this == CODE ? "ErrorCode" : "int64_t";
    }
}
