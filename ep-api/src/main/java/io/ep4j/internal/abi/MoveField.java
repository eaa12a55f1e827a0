package io.ep4j.internal.abi;

/** One copy or reduction in a round of a collective. */
public enum MoveField implements Field {
    /** An address, an offset or a value, as {@link #SOURCE} says. */
    FROM("int64_t"),
    /** An address, which {@link #TARGET} may shift to the other buffer. */
    TO("char*"),
    /** If not null, an island's reduction reads this rank's operand here rather than in this rank's buffer. */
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
}
