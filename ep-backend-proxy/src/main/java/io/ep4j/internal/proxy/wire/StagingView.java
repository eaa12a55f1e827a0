package io.ep4j.internal.proxy.wire;

import io.ep4j.spi.Memory;
import io.ep4j.spi.Outbox;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** Host memory of any size as reusable buffers, which cannot exceed 2 GiB each. One thread uses it. */
public final class StagingView {
    private static final int SEGMENT_BITS = 30;
    private static final int SEGMENT_BYTES = 1 << SEGMENT_BITS;
    private static final VarHandle LONGS = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    private final ByteBuffer[] segments;
    private final long bytes;

    /** Borrows the memory. */
    public StagingView(Memory memory) {
        bytes = memory.bytes();
        segments = new ByteBuffer[(int) ((bytes + SEGMENT_BYTES - 1) >> SEGMENT_BITS)];
        for (int i = 0; i < segments.length; i++) {
            long offset = (long) i << SEGMENT_BITS;
            segments[i] = memory.view(offset, (int) Math.min(SEGMENT_BYTES, bytes - offset));
        }
    }

    /** Returns whether a range lies within a size, for any values at all. */
    public static boolean holds(long size, long offset, long length) {
        return offset >= 0 && length >= 0 && offset <= size - length;
    }

    /** Returns whether an offset is that of an aligned word within a size, or stands for no signal. */
    public static boolean holdsSignal(long size, long offset) {
        return offset == Outbox.NO_SIGNAL || (offset % Long.BYTES == 0 && holds(size, offset, Long.BYTES));
    }

    public long bytes() {
        return bytes;
    }

    /** Returns a buffer whose remaining bytes are the start of a range that is not empty, good until the next call. */
    public ByteBuffer startOf(long offset, long length) {
        ByteBuffer segment = segments[(int) (offset >> SEGMENT_BITS)].clear();
        int position = (int) (offset & (SEGMENT_BYTES - 1));
        return segment.limit((int) Math.min(segment.capacity(), position + length))
                .position(position);
    }

    /** Stores a signal, unless the offset stands for none. */
    public void signal(long offset, long value) {
        if (offset != Outbox.NO_SIGNAL) {
            ByteBuffer word = startOf(offset, Long.BYTES);
            // Release: the bytes that this thread wrote come first. Pairs with the acquire in a kernel's wait.
            LONGS.setRelease(word, word.position(), value);
        }
    }
}
