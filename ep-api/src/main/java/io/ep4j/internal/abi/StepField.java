package io.ep4j.internal.abi;

/**
 * The argument block of every kernel. A {@link ErrorField report} follows it: the host's refusal of this call, if any.
 * Names that end in {@code _AT} are byte offsets into a window, the same on every rank.
 */
public enum StepField implements Field {
    // The lane: fixed at open.
    RANK("int32_t"),
    RANKS("int32_t"),
    /** Past routing, kernels know only slots for experts, which they call experts. This is how many there are. */
    EXPERT_SLOTS("int32_t"),
    MODEL_EXPERTS("int32_t"),
    /** For each of the model's experts, a count of slots, and the slot or the index at which they are listed. */
    REPLICA_TABLE("const int32_t*"),
    /** Running totals: tokens for each slot, and nanoseconds waited for each rank. */
    SLOT_LOADS("uint64_t*"),
    WAIT_NANOS("uint64_t*"),
    TOP_K("int32_t"),
    HIDDEN("int32_t"),
    /** Each rank owns this many experts, and the first {@link #RANKS_WITH_EXTRA_SLOT} ranks one more. */
    SLOTS_PER_RANK("int32_t"),
    RANKS_WITH_EXTRA_SLOT("int32_t"),
    /** 2^32 over top-k, and over each of the two numbers of experts, rounded up: a GPU divides slowly. */
    TOP_K_RECIPROCAL("uint64_t"),
    SLOTS_RECIPROCAL("uint64_t"),
    SLOTS_PLUS_ONE_RECIPROCAL("uint64_t"),
    ISLAND_RANKS("int32_t"),
    /** All ranks: first this island's, then the others. */
    RANK_ORDER("const int32_t*"),
    WINDOW("char*"),
    /** The lane's part of the staging, which starts at {@link #STAGING_OFFSET} in it. */
    STAGING("char*"),
    STAGING_OFFSET("int64_t"),
    OUTBOX("char*"),
    OUTBOX_ENTRIES("int32_t"),
    STATE("struct QueueState*"),
    /** The size of the state and of the tables that follow it. */
    TABLE_BYTES("int64_t"),
    STATUS("Status*"),
    /** Window and staging both start with signals, {@code [2][SIGNAL_SLOTS][ranks]}, then mail, {@code [2][ranks]}. */
    SIGNALS_PER_RANK("int32_t"),
    ANNOUNCEMENTS_AT("int64_t"),
    ANNOUNCEMENT_BYTES("int64_t"),
    ROWS_AT("int64_t"),
    SCALES_AT("int64_t"),
    OUTPUTS_AT("int64_t"),
    SOURCE_RANKS_AT("int64_t"),
    SOURCE_TOKENS_AT("int64_t"),
    TOKEN_IDS_AT("int64_t"),
    ROW_EXPERTS_AT("int64_t"),
    WEIGHTS_AT("int64_t"),
    GRADIENTS_AT("int64_t"),
    /** For each token with several experts on the rank, its rows and weights. */
    ROW_LISTS_AT("int64_t"),
    MAX_ROW_LISTS("int32_t"),
    OUTPUT_TYPE("DataType"),
    OUTPUT_PITCH("int64_t"),
    /** This rank's routing, {@code [tokens][topK]}, with places relative to the token's tile. */
    CHOICES("struct Choice*"),
    RECORD_INDEXES("int32_t*"),
    /** {@code [tiles + 1][buckets]}: how many of this rank's tokens precede each tile in each bucket. */
    TILE_OFFSETS("int32_t*"),
    /** Whether the dispatch that made these three was accepted. */
    ROUTING_VALID("int32_t*"),
    /** {@code [ranks][experts + ranks]}: how many tokens of lower ranks are in each bucket. */
    SOURCE_OFFSETS("int32_t*"),
    BUCKET_TOTALS("int32_t*"),
    EXPERT_STARTS("int32_t*"),
    RANK_ROWS("int64_t*"),
    /** The routing of the records that came over the network, kept for combine. */
    FORWARDED_CHOICES("struct Choice*"),
    RECORD_ENDS("int32_t*"),
    EXPERT_COUNTS("int32_t*"),
    EXPERT_ENDS("int32_t*"),
    ROW_COUNT("int32_t*"),

    // The protocol.
    LOW_LATENCY("bool"),
    MAX_TOKENS("int32_t"),
    /** A tile has 2 to this power of tokens. */
    TILE_SHIFT("int32_t"),
    CHUNK_TOKENS("int32_t"),
    PEERS("const Peer*"),
    /** Where this rank's records go. Links over the network come first. */
    OUT_LINKS("const Link*"),
    OUT_LINK_COUNT("int32_t"),
    OUT_NETWORK_LINKS("int32_t"),
    /** Whose records this rank forwards, in the same manner. */
    IN_LINKS("const Link*"),
    IN_LINK_COUNT("int32_t"),
    IN_NETWORK_LINKS("int32_t"),
    CHUNK_BYTES("int64_t"),
    /** From the first inbox to the second, in the window and in the staging; 0 where there is one. */
    WINDOW_INBOX_STRIDE("int64_t"),
    STAGING_INBOX_STRIDE("int64_t"),

    // The batch's format.
    LAYOUT("Layout"),
    ALIGNMENT("int32_t"),
    /** The most rows that a rank may receive, and the same with padding. */
    CAPACITY("int32_t"),
    PADDED_CAPACITY("int32_t"),
    ROW_TYPE("DataType"),
    ROW_BYTES("int32_t"),
    ROW_PITCH("int64_t"),
    /** The 32-bit words of scales to a row; 0 for rows without. */
    SCALE_WORDS("int32_t"),
    SCALE_FORMAT("ScaleFormat"),
    /** Rows form slabs of this many: one slab for each expert in layout masked, else one for all. */
    SLAB_ROWS("int32_t"),
    SCALE_SLAB_PITCH("int64_t"),
    SCALE_ROW_PITCH("int64_t"),
    SCALE_WORD_PITCH("int64_t"),
    RECORD_ROW_AT("int32_t"),
    RECORD_BYTES("int64_t"),

    // The call.
    /** The options that all ranks must agree on, as signals carry them. */
    SIGNATURE("uint32_t"),
    /** The host's number for this call, which kernels echo in the status; 0 in a graph. */
    HOST_SEQUENCE("uint32_t"),
    TOKENS("int32_t"),
    /** The caller's rows: tokens in dispatch, outputs in combine. */
    INPUT("const char*"),
    INPUT_TYPE("DataType"),
    INPUT_PITCH("int64_t"),
    INPUT_SLAB_PITCH("int64_t"),
    INPUT_ROWS("int64_t"),
    INPUT_SCALES("const char*"),
    INPUT_SCALES_PACKED("bool"),
    INPUT_SCALE_ROW_PITCH("int64_t"),
    INPUT_SCALE_WORD_PITCH("int64_t"),
    IDS("const char*"),
    IDS_ARE_INT64("bool"),
    ID_ROW_STRIDE("int64_t"),
    ID_STRIDE("int64_t"),
    ROUTING_WEIGHTS("const float*"),
    WEIGHT_ROW_STRIDE("int64_t"),
    WEIGHT_STRIDE("int64_t"),
    /** Whether the routing is a handle's, made by an earlier dispatch. */
    REUSES_ROUTING("bool"),
    WEIGHTED("bool"),
    BIAS("const char*"),
    BIAS_PITCH("int64_t"),
    CARRIES_GRADIENTS("bool"),
    RESULT_GRADIENTS("float*"),
    GRADIENT_ROW_STRIDE("int64_t"),
    GRADIENT_STRIDE("int64_t"),
    /** The size of a row, with any gradients, as it returns over the network. */
    PARTIAL_SUM_BYTES("int64_t"),
    RESULT("char*"),
    RESULT_PITCH("int64_t"),
    /** The steps that this launch runs: a bit for each {@link Phase}. */
    PHASES("uint32_t"),
    CHUNK("int32_t"),
    /** Whether the launch has the call's last step to store rows, in dispatch, or its last step of all, in combine. */
    LAST_LAUNCH("bool"),

    // A channel's call.
    CHANNEL_PEER("int32_t"),
    CHANNEL_FROM("int64_t"),
    CHANNEL_TO("int64_t"),
    CHANNEL_BYTES("int64_t"),
    /** In a send, whether to signal; in a wait, whether it is for a signal rather than a flush. */
    CHANNEL_SIGNAL("bool"),
    /** {@code [2][ranks]}: signals sent and awaited. */
    CHANNEL_COUNTS("uint64_t*");

    private final String nativeType;

    StepField(String nativeType) {
        this.nativeType = nativeType;
    }

    @Override
    public String nativeType() {
        return nativeType;
    }
}
