package io.ep4j.internal.abi;

/**
 * The host memory through which a call queue's kernels and the host communicate. These members are followed by the
 * {@link ErrorField report} of the error that ended the group, a ring of {@link #REJECTION_RING} reports of rejected
 * calls, and the wait marks.
 *
 * <p>There is one wait mark, of one byte, for each rank and one for the outbox. While a kernel has long been waiting
 * for that rank or the outbox, the mark holds the {@link WaitKind} plus one.
 */
public enum StatusField implements Field {
    /** Set by the host. A value other than 0 ends every wait. */
    ABORT,
    /** Set by the host: how long a kernel may wait. */
    TIMEOUT_NANOS,
    /**
     * The high half is the host sequence number of the latest dispatch. The low half is that dispatch's row count or,
     * with bit 31 set, the index of its report in the ring.
     */
    DISPATCH_RESULT,
    /** The host sequence number of the latest call whose waits have all ended. */
    FINISHED_SEQUENCE,
    /** How many reports have been written to the ring. */
    REJECTIONS,
    /** Not 0 once the report of the error that ended the group has been written. */
    FAILED,
    /**
     * The call of the latest long wait: its number above the low byte, and its {@link CallKind} plus one in that byte.
     */
    WAITING_CALL,
    /** How long the latest long wait had lasted when its kernel last read the clock. */
    WAITED_NANOS;

    /** How many reports of rejected calls are kept for the host to read. */
    public static final int REJECTION_RING = 32;

    @Override
    public String nativeType() {
        return "uint64_t";
    }
}
