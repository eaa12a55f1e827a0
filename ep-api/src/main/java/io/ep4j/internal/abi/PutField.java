package io.ep4j.internal.abi;

/** One entry of an {@link io.ep4j.spi.Outbox}, which describes the fields. */
public enum PutField implements Field {
    /** The put's number plus one, written last. */
    STAMP,
    PEER,
    SOURCE,
    DESTINATION,
    BYTES,
    SIGNAL_OFFSET,
    SIGNAL_VALUE,
    FENCED,
    ROW_BYTES;

    /** Where the entries start. Before them, on lines of its own, is the count of retired puts. */
    public static final int RING_OFFSET = 128;

    /** The distance between entries. */
    public static final int PUT_BYTES = 128;
}
