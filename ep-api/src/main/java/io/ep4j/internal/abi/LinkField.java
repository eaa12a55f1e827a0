package io.ep4j.internal.abi;

/** A pair of areas between which records travel: in staging across islands, in the receiver's window inside one. */
public enum LinkField implements Field {
    PEER,
    LOCAL_AT,
    REMOTE_AT
}
