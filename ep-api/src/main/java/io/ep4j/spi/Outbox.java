package io.ep4j.spi;

import io.ep4j.internal.abi.PutField;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * The host's view of an outbox, a ring of puts that kernels write and a network backend reads. Puts are all that a
 * backend sees of ep4j's protocols.
 *
 * <p>A put copies bytes from this rank's staging to a peer's staging, and then stores a 64-bit signal there. The signal
 * must be stored atomically, and after the bytes. Puts are numbered from 0. They may arrive in any order, except those
 * that are {@link #fenced}.
 *
 * <p>One thread uses an outbox. No method allocates.
 */
public final class Outbox {
    /** The {@link #signalOffset} of a put that has no signal. */
    public static final long NO_SIGNAL = -1;

    private static final VarHandle LONGS = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    private final ByteBuffer ring;
    private final int entries;

    /** Wraps a ring in zeroed host memory, which must have {@link #bytesFor} bytes and be aligned to 64 bytes. */
    public Outbox(ByteBuffer ring, int entries) {
        this.ring = ring;
        this.entries = entries;
    }

    /** Returns the size of a ring in bytes, a multiple of 64. */
    public static int bytesFor(int entries) {
        return PutField.RING_OFFSET + entries * PutField.PUT_BYTES;
    }

    /** Returns whether a put has been written. Its fields may be read from then until it is retired. */
    public boolean isReady(long put) {
        // Acquire: pairs with the release of the stamp in post_put(), which follows the fields and the staged bytes.
        return (long) LONGS.getAcquire(ring, offset(put, PutField.STAMP)) == put + 1;
    }

    /** Marks the first {@code count} puts as finished, so that kernels may overwrite their entries and source bytes. */
    public void retire(long count) {
        // Release: pairs with the acquire in await_retired().
        LONGS.setRelease(ring, 0, count);
    }

    public int peer(long put) {
        return (int) field(put, PutField.PEER);
    }

    public long sourceOffset(long put) {
        return field(put, PutField.SOURCE);
    }

    public long destinationOffset(long put) {
        return field(put, PutField.DESTINATION);
    }

    /** Returns the length, which may be 0. */
    public long bytes(long put) {
        return field(put, PutField.BYTES);
    }

    /** Returns where in the peer's staging the signal goes, a multiple of 8, or {@link #NO_SIGNAL}. */
    public long signalOffset(long put) {
        return field(put, PutField.SIGNAL_OFFSET);
    }

    public long signalValue(long put) {
        return field(put, PutField.SIGNAL_VALUE);
    }

    /** Returns whether the signal must also arrive after this outbox's earlier puts and signals to the same peer. */
    public boolean fenced(long put) {
        return field(put, PutField.FENCED) != 0;
    }

    /** Returns how many of the bytes are dispatched token rows. */
    public long rowBytes(long put) {
        return field(put, PutField.ROW_BYTES);
    }

    private long field(long put, PutField field) {
        return (long) LONGS.get(ring, offset(put, field));
    }

    private int offset(long put, PutField field) {
        return PutField.RING_OFFSET + (int) (put % entries) * PutField.PUT_BYTES + field.offset();
    }
}
