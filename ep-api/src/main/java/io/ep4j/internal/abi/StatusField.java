package io.ep4j.internal.abi;

/**
 * The host memory through which a lane's kernels and its host talk. After these come the {@link ErrorField report}
 * that ended the group, a ring of {@link #REJECTION_RING} more for refused calls, and a byte for each rank and one for
 * the outbox: while a kernel has long been waiting for it, 1 more than the {@link WaitKind}.
 */
public enum StatusField implements Field {
    /** From the host: nonzero ends every wait. */
    ABORT,
    /** From the host: how long a kernel may wait. */
    TIMEOUT_NANOS,
    /** The latest dispatch's ticket in the high half; in the low, its rows, or bit 31 and its place in the ring. */
    DISPATCH_RESULT,
    /** The ticket of the latest call whose waits have all ended. */
    FINISHED_SEQUENCE,
    /** How many refusals have been written. */
    REJECTIONS,
    /** Nonzero once the report that ended the group is written. */
    FAILED,
    /** Of the latest long wait: its call's number, and in the low byte 1 more than the {@link CallKind}. */
    WAITING_CALL,
    /** How long that wait had lasted when the kernel last looked. */
    WAITED_NANOS;

    public static final int REJECTION_RING = 32;

    @Override
    public String nativeType() {
        return "uint64_t";
    }
}
