package io.ep4j.internal.abi;

/** What a collective knows of one rank, besides its {@link PeerField window}. */
public enum RoundPeerField implements Field {
    /** The rank's channel window as mapped here, or null. An all-reduce may read its input there. */
    CHANNEL_WINDOW,
    /** For a rank of another island, the roles that {@link RoundField#PUT_ROLES} selects by; one bit for each. */
    ROLES;

    @Override
    public String nativeType() {
        return this == CHANNEL_WINDOW ? "char*" : "int32_t";
    }
}
