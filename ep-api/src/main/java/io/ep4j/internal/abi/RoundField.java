package io.ep4j.internal.abi;

/**
 * The argument block of a collective's kernel: a {@link StepField step}, these, and then {@link #MAX_MOVES} {@link
 * MoveField moves}. A round with more moves takes several launches.
 */
public enum RoundField implements Field {
    /** From the first buffer to the second. A buffer has a slot for each rank. */
    BUFFER_STRIDE("int64_t"),
    SEGMENT_BYTES("int64_t"),
    ISLANDS("int32_t"),
    /** The island's channel windows, where an all-reduce may find its input. */
    ROUND_PEERS("const RoundPeer*"),
    ELEMENT_TYPE("DataType"),
    /** The warps of a block: no more than have work, since idle ones take their turns at the same SM. */
    WARPS("int32_t"),
    /** What one warp takes of a move at a time; a power of two. */
    PIECE_BYTES("int32_t"),
    STREAMS_OUTPUT("bool"),
    /** Whether this is the call's first round, and whether it is the launch that notes its verdict. */
    FIRST_ROUND("bool"),
    REPORTS_REJECTION("bool"),
    /** Whether an earlier launch announced this round, whether this one does, and whether it waits for the others'. */
    ANNOUNCED("bool"),
    ANNOUNCES("bool"),
    AWAITS("bool"),
    /** Whether each block reads only what the same block of its peers wrote. */
    PAIRED("bool"),
    /** A rank of another island gets data if its {@link PeerField#OUT_LINK} has one of these bits. */
    PUT_ROLES("int32_t"),
    /** Rank p's data starts at this offset plus p strides. */
    PUT_FROM("int64_t"),
    PUT_STRIDE("int64_t"),
    PUT_TO("int64_t"),
    PUT_BYTES("int64_t"),
    /** How many of the moves come before the announcement. */
    MOVES_BEFORE_ANNOUNCEMENT("int32_t"),
    MOVE_COUNT("int32_t");

    public static final int MAX_MOVES = 16;

    /** The most terms of a sum: ranks in an island, or islands. */
    public static final int MAX_OPERANDS = 1024;

    private final String nativeType;

    RoundField(String nativeType) {
        this.nativeType = nativeType;
    }

    @Override
    public String nativeType() {
        return nativeType;
    }
}
