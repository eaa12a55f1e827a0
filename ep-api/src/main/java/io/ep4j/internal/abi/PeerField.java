package io.ep4j.internal.abi;

/** How a call queue reaches one rank. */
public enum PeerField implements Field {
    /** The rank's window as mapped here; null for a rank of another island. */
    WINDOW,
    /** The out link that carries records for the rank's experts; -1 if rows are stored straight into its window. */
    OUT_LINK;

    @Override
    public String nativeType() {
        return this == WINDOW ? "char*" : "int32_t";
    }
}
