package io.ep4j.internal.abi;

/**
 * The part of the kernel arguments that belongs to one call. It is zeroed when a call starts, so no value passes from
 * one call to the next. A pitch is in bytes, and a stride in elements.
 */
public enum CallField implements Field {
    /** The options that all ranks must agree on, packed so that a signal can carry them. */
    SIGNATURE("uint32_t"),
    /** The host's sequence number of this call, which kernels echo in the status; 0 in a graph. */
    HOST_SEQUENCE("uint32_t"),
    TOKENS("int32_t"),
    /** The caller's rows: the tokens of a dispatch, or the experts' outputs of a combine. */
    INPUT("const char*"),
    INPUT_TYPE("DataType"),
    INPUT_PITCH("int64_t"),
    INPUT_SLAB_PITCH("int64_t"),
    /** How many output rows the caller passed, which must cover the batch. */
    INPUT_ROWS("int64_t"),
    /** The scales of tokens that are FP8 already. */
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
    /** Whether a dispatch takes its routing from a handle, in place of ids and weights. */
    REUSES_ROUTING("bool"),
    /** Whether a combine multiplies each output row by its routing weight. */
    WEIGHTED("bool"),
    BIAS("const char*"),
    BIAS_PITCH("int64_t"),
    /** Whether a combine also brings back the gradients of the routing weights. */
    CARRIES_GRADIENTS("bool"),
    RESULT_GRADIENTS("float*"),
    GRADIENT_ROW_STRIDE("int64_t"),
    GRADIENT_STRIDE("int64_t"),
    /** The size of a token's partial sum, with any gradients, as it returns over the network. */
    PARTIAL_SUM_BYTES("int64_t"),
    RESULT("char*"),
    RESULT_PITCH("int64_t"),
    /** The phases that this launch runs, with one bit for each {@link Phase}. */
    PHASES("uint32_t"),
    /** The chunk that this launch works on. */
    CHUNK("int32_t"),
    /** In a dispatch, whether this launch is the last to store rows. In other calls, whether it is the last of all. */
    LAST_LAUNCH("bool"),
    CHANNEL_PEER("int32_t"),
    /** The offset of a put's source in this rank's channel window. */
    CHANNEL_FROM("int64_t"),
    /** The offset of a put's destination in the peer's channel window. */
    CHANNEL_TO("int64_t"),
    CHANNEL_BYTES("int64_t"),
    /** In a send, whether to signal. In a wait, whether to wait for a signal rather than for a flush. */
    CHANNEL_SIGNAL("bool");

    private final String nativeType;

    CallField(String nativeType) {
        this.nativeType = nativeType;
    }

    @Override
    public String nativeType() {
        return nativeType;
    }
}
