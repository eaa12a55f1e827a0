package io.ep4j.spi;

/** One rank's open links to the ranks outside its island. */
public interface Network extends AutoCloseable {
    /**
     * Returns the memory, borrowed, that the offsets of puts refer to. Its first {@code stagingBytes} start as zeros, and
     * the ranks of this rank's island can attach it.
     */
    Memory staging();

    /** Returns the address at which kernels find an {@link Outbox}. */
    long outboxAddress(int index);

    /** Returns how many entries each outbox has. */
    int outboxEntries();

    /** Returns the sum of {@link Outbox#rowBytes} over the puts taken so far. */
    long rowBytes();

    /**
     * Delivers what is left in the outboxes, within the timeout, and frees everything. It does not wait for peers to
     * close, and they see no fault in it. Safe to call twice.
     */
    @Override
    void close();
}
