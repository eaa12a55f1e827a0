package io.ep4j.internal.abi;

/**
 * What an {@link ErrorField error report} is about, and what its three values mean. {@link #TIMEOUT} and the codes
 * after it end the group. The codes before it reject one call.
 */
public enum ErrorCode {
    NONE,
    /** The host rejected an argument. The report's text says why. */
    BAD_ARGUMENT,
    /** An expert id is out of range or has no rank. The values are the token, the top-k position and the id. */
    BAD_EXPERT_ID,
    /** The dispatch that filled the routing handle was rejected. */
    INVALID_HANDLE,
    /** A rank would receive too many rows. The values are the rows and the capacity. */
    OVER_CAPACITY,
    /** A rank's options differ from rank 0's. The values are the two signatures and the {@link CallKind}. */
    OPTIONS_DIFFER,
    /** The caller's outputs do not cover the batch. The values are the rows given and the rows in the batch. */
    TOO_FEW_OUTPUTS,
    /** A kernel's own deadline passed while it waited for the rank. */
    TIMEOUT,
    /** The rank made another kind of call. The values are its {@link CallKind} and this rank's. */
    CALLS_DIFFER,
    /** A count or position from the rank was out of range. */
    CORRUPT,
    /** The host asked all waits to end. */
    ABORTED
}
