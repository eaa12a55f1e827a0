package io.ep4j.internal.abi;

/** One entry of an {@link io.ep4j.spi.Outbox}, whose methods describe the members. */
public enum PutField implements Field {
    /** The put's number plus one. It is written last, and so marks the entry as ready. */
    STAMP,
    PEER,
    SOURCE,
    DESTINATION,
    BYTES,
    SIGNAL_OFFSET,
    SIGNAL_VALUE,
    FENCED,
    ROW_BYTES;

    /** The offset of the first entry. The count of retired puts comes before it, in cache lines of its own. */
    public static final int RING_OFFSET = 128;

    /** The distance between entries. */
    public static final int PUT_BYTES = 128;
}
