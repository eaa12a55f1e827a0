package io.ep4j.internal.abi;

/**
 * The part of the kernel arguments for owned batches and for handles. It is zeroed when a call starts. An owned
 * dispatch is a count of the whole batch, followed by rounds that each move a range of every rank's tokens. The members
 * that start with {@code OUT_} are the caller's tensors, and all but the rows may be null.
 */
public enum HandleField implements Field {
    /** Whether this is the count of a whole batch, which moves no rows. */
    COUNTING("bool"),
    /** Whether another launch counts more of the batch's tokens before the announcement. */
    MORE_TO_COUNT("bool"),
    /** Whether {@code SCATTER} only stores this rank's first tokens in its own window, ahead of the first round. */
    ONLY_HOLDS("bool"),
    /** Whether that has been done for this round's tokens. */
    ALREADY_HELD("bool"),
    /** The tokens of this rank's whole batch. */
    BATCH_TOKENS("int32_t"),
    /** The most tokens that any rank's whole batch may have. */
    MAX_BATCH_TOKENS("int32_t"),
    /**
     * Host memory for the result of a count: the most tokens of any rank, the most rows of any rank, and then each
     * local expert's tokens. It is null if the host does not wait.
     */
    HOST_COUNTS("int32_t*"),
    /** The model's expert in each of this rank's expert slots. */
    SLOT_EXPERTS("const int32_t*"),
    /** The source offsets of the whole batch. This table and the next four are in the lane's scratch memory. */
    BATCH_SOURCE_OFFSETS("const int32_t*"),
    BATCH_EXPERT_STARTS("const int32_t*"),
    BATCH_EXPERT_COUNTS("const int32_t*"),
    BATCH_EXPERT_ENDS("const int32_t*"),
    BATCH_ROW_COUNT("const int32_t*"),
    /**
     * In the handle: the whole batch's row count, and then the count, the end and the model's expert of each local
     * expert.
     */
    SUMMARY("int32_t*"),
    /**
     * {@code [ranks][local experts]}: the rows from each source that earlier rounds delivered; null in the first round.
     */
    ROWS_DELIVERED("const int32_t*"),
    /** The same table for the next round; null in the last round. */
    NEXT_ROWS_DELIVERED("int32_t*"),
    /** In the handle: an entry for each of the round's rows in the window. It is null for a borrowed batch. */
    SAVED_ROWS("struct SavedRow*"),
    MAX_SAVED_ROWS("int32_t"),
    /** In the handle: the round's row lists. */
    SAVED_ROW_LISTS("struct RowListEntry*"),
    /** The caller's gradients of the received rows' weights. */
    ROW_GRADIENTS("const float*"),
    /** The rows that the caller's tensors have room for. */
    OUT_CAPACITY("int32_t"),
    /** Each expert's first row in the caller's tensors is a multiple of this. */
    OUT_ALIGNMENT("int32_t"),
    OUT_ROWS("char*"),
    OUT_ROW_PITCH("int64_t"),
    /** Whether some of the caller's rows do not start on a multiple of 16 bytes, or their scales on a multiple of 4. */
    OUT_UNALIGNED("bool"),
    OUT_SCALES("char*"),
    OUT_SCALE_ROW_PITCH("int64_t"),
    OUT_SCALE_WORD_PITCH("int64_t"),
    OUT_IDS("char*"),
    /** The elements of the tensor of ids. */
    OUT_ID_COUNT("int64_t"),
    OUT_IDS_ARE_INT64("bool"),
    OUT_IDS_ARE_GLOBAL("bool"),
    OUT_WEIGHTS("float*"),
    OUT_SOURCE_RANKS("int32_t*"),
    OUT_SOURCE_TOKENS("int32_t*"),
    OUT_SOURCE_CHOICES("int32_t*"),
    OUT_SOURCE_COUNTS("int32_t*"),
    OUT_EXPERT_COUNTS("int32_t*"),
    OUT_EXPERT_ENDS("int32_t*"),
    OUT_ROW_COUNT("int32_t*");

    private static final Packing PACKING = new Packing(values());

    private final String nativeType;

    HandleField(String nativeType) {
        this.nativeType = nativeType;
    }

    @Override
    public String nativeType() {
        return nativeType;
    }

    @Override
    public int bytes() {
        return PACKING.bytes(this);
    }

    @Override
    public int offset() {
        return PACKING.offset(this);
    }
}
