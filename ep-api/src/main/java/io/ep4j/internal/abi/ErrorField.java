package io.ep4j.internal.abi;

/** Why a call was refused or a group ended. {@link #TEXT_BYTES} of UTF-8 follow, ended by a zero. */
public enum ErrorField implements Field {
    /** A {@link ErrorCode}, which says what the values mean. */
    CODE,
    RANK,
    /** The call's number on its lane. */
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
