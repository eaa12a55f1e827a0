package io.ep4j.internal.abi;

/** What a {@link ErrorField report} is about, and the meaning of its values. */
public enum ErrorCode {
    NONE,
    /** The host refused an argument, and the text says why. */
    BAD_ARGUMENT,
    /** Token, slot, id. */
    BAD_EXPERT_ID,
    /** The dispatch that filled the handle was refused. */
    INVALID_HANDLE,
    /** Rows, capacity. */
    OVER_CAPACITY,
    /** The rank's signature, rank 0's, the {@link CallKind}. */
    OPTIONS_DIFFER,
    /** Rows given, rows in the batch. */
    TOO_FEW_OUTPUTS,
    /** Ends the group, as do those below. */
    TIMEOUT,
    /** The rank's {@link CallKind}, the reporter's. */
    CALLS_DIFFER,
    /** A count or place from this rank was out of range. */
    CORRUPT,
    /** The host asked waits to end. */
    ABORTED
}
