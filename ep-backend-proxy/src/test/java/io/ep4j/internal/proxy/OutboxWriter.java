package io.ep4j.internal.proxy;

import io.ep4j.internal.abi.PutField;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Writes puts into an outbox from the host, as kernels do. One thread uses it. */
final class OutboxWriter {
    private static final VarHandle LONGS = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    private final ByteBuffer ring;
    private final int entries;
    private long posted;

    OutboxWriter(ByteBuffer ring, int entries) {
        this.ring = ring;
        this.entries = entries;
    }

    /** Returns how many puts have been posted and not retired. */
    long outstanding() {
        // Acquire: pairs with Outbox.retire().
        return posted - (long) LONGS.getAcquire(ring, 0);
    }

    /** Posts a fenced put. The outbox must have room. */
    void post(int peer, long source, long destination, long bytes, long signalOffset, long signalValue, long rowBytes) {
        int entry = PutField.RING_OFFSET + (int) (posted % entries) * PutField.PUT_BYTES;
        set(entry, PutField.PEER, peer);
        set(entry, PutField.SOURCE, source);
        set(entry, PutField.DESTINATION, destination);
        set(entry, PutField.BYTES, bytes);
        set(entry, PutField.SIGNAL_OFFSET, signalOffset);
        set(entry, PutField.SIGNAL_VALUE, signalValue);
        set(entry, PutField.FENCED, 1);
        set(entry, PutField.ROW_BYTES, rowBytes);
        // Release: pairs with Outbox.isReady().
        LONGS.setRelease(ring, entry + PutField.STAMP.offset(), ++posted);
    }

    private void set(int entry, PutField field, long value) {
        LONGS.set(ring, entry + field.offset(), value);
    }
}
