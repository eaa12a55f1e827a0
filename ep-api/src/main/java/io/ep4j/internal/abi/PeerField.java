package io.ep4j.internal.abi;

/** How a call queue reaches one rank. */
public enum PeerField implements Field {
    /** The rank's window as mapped here; null for a rank of another island. */
    WINDOW("char*"),
    /** The out link that carries records for the rank's experts; -1 if rows are stored straight into its window. */
    OUT_LINK("int32_t");

    private static final Packing PACKING = new Packing(values());

    private final String nativeType;

    PeerField(String nativeType) {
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
