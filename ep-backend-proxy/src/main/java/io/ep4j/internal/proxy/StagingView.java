package io.ep4j.internal.proxy;

import io.ep4j.spi.Memory;
import io.ep4j.spi.Outbox;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/**
 * A view of staging in host memory as reusable byte buffers. It has several, because the staging may exceed the 2 GiB
 * limit of one buffer. One thread uses it.
 */
public final class StagingView {
    private static final int BUFFER_BITS = 30;
    private static final int BUFFER_BYTES = 1 << BUFFER_BITS;
    private static final VarHandle LONGS = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    private final ByteBuffer[] buffers;
    private final long bytes;

    /** Borrows the memory. */
    public StagingView(Memory memory) {
        bytes = memory.bytes();
        buffers = new ByteBuffer[(int) ((bytes + BUFFER_BYTES - 1) >> BUFFER_BITS)];
        for (int i = 0; i < buffers.length; i++) {
            long offset = (long) i << BUFFER_BITS;
            buffers[i] = memory.view(offset, (int) Math.min(BUFFER_BYTES, bytes - offset));
        }
    }

    /** Returns whether a range lies within {@code size} bytes. No argument can make the check overflow. */
    public static boolean isValidRange(long size, long offset, long length) {
        return offset >= 0 && length >= 0 && offset <= size - length;
    }

    /**
     * Returns whether an offset is that of an aligned word within {@code size} bytes, or is {@link Outbox#NO_SIGNAL}.
     */
    public static boolean isValidSignal(long size, long offset) {
        return offset == Outbox.NO_SIGNAL || (offset % Long.BYTES == 0 && isValidRange(size, offset, Long.BYTES));
    }

    public long bytes() {
        return bytes;
    }

    /**
     * Returns a buffer whose remaining bytes are the first part of a non-empty range, or the whole range if it lies in
     * one buffer. The result is valid until the next call.
     */
    public ByteBuffer prefixOf(long offset, long length) {
        ByteBuffer buffer = buffers[(int) (offset >> BUFFER_BITS)].clear();
        int position = (int) (offset & (BUFFER_BYTES - 1));
        return buffer.limit((int) Math.min(buffer.capacity(), position + length))
                .position(position);
    }

    /** Stores a signal, unless the offset is {@link Outbox#NO_SIGNAL}. */
    public void signal(long offset, long value) {
        if (offset != Outbox.NO_SIGNAL) {
            ByteBuffer word = prefixOf(offset, Long.BYTES);
            // Release: the bytes that this thread wrote come first. Pairs with the acquire in a kernel's wait.
            LONGS.setRelease(word, word.position(), value);
        }
    }
}
