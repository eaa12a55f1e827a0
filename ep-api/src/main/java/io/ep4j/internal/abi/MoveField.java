package io.ep4j.internal.abi;

/** One copy or sum of a collective's round. */
public enum MoveField implements Field {
    FROM("int64_t"),
    TO("char*"),
    /** Where an {@link MoveSource#ISLAND_SUM} reads this rank's term in place of its buffer, or null. */
    OWN_OPERAND("const char*"),
    SOURCE("MoveSource"),
    TARGET("MoveTarget"),
    BYTES("int32_t");

    private final String nativeType;

    MoveField(String nativeType) {
        this.nativeType = nativeType;
    }

    @Override
    public String nativeType() {
        return nativeType;
    }

    /** What {@link #FROM} means. The copies come first, and then the sums. */
    public enum MoveSource {
        /** An address of the caller's. */
        CALLER,
        /** An address in someone's first buffer; the move reads this round's. */
        BUFFER,
        /** The same for the last round's, in this rank's own buffer. */
        PREVIOUS_BUFFER,
        /** An offset in the island's windows, whose buffers are summed. */
        ISLAND_SUM,
        /** An offset in the island's channel windows, which are summed. */
        CHANNEL_WINDOW_SUM,
        /** An offset in the staging, from which one slot for each island is summed. */
        GATEWAY_SUM
    }

    /** What {@link #TO} means. */
    public enum MoveTarget {
        /** An address of the caller's, which a refused call fills with ones. */
        OUTPUT,
        /** The same, where it is also the input and so is left alone. */
        IN_PLACE,
        /** An address in a first buffer; the move writes this round's. A peer's is for its only reader to write. */
        THIS_BUFFER,
        /** This rank's buffer of the next round, which every peer has finished with once it has announced this one. */
        NEXT_BUFFER
    }
}
