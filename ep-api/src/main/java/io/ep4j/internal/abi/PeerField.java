package io.ep4j.internal.abi;

/** How a protocol reaches one rank. */
public enum PeerField implements Field {
    /** Its window as mapped here; null in another island. */
    WINDOW("char*"),
    /** The out link that carries its tokens as records; -1 where rows are stored directly. */
    OUT_LINK("int32_t");

    private final String nativeType;

    PeerField(String nativeType) {
        this.nativeType = nativeType;
    }

    @Override
    public String nativeType() {
        return nativeType;
    }
}
