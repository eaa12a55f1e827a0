package io.ep4j.internal.proxy.tcp;

import io.ep4j.internal.proxy.StagingView;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.GatheringByteChannel;

/** Queues the puts for one connection, and writes their payloads straight from the staging. */
final class PutFrameWriter {
    private final StagingView staging;
    private final ByteBuffer[] headers;
    private final long[] sources;
    private final ByteBuffer[] parts = new ByteBuffer[2];
    private int oldest;
    private int pending;

    /** How many bytes of the oldest put's payload have been written. */
    private long sent;

    PutFrameWriter(StagingView staging, int depth) {
        this.staging = staging;
        headers = new ByteBuffer[depth];
        sources = new long[depth];
        for (int i = 0; i < depth; i++) {
            headers[i] = PutFrame.newHeader();
        }
    }

    int pending() {
        return pending;
    }

    void add(long source, long destination, long bytes, long signalOffset, long signalValue) {
        int index = (oldest + pending++) % headers.length;
        sources[index] = source;
        headers[index]
                .clear()
                .putLong(PutFrame.DESTINATION, destination)
                .putLong(PutFrame.BYTES, bytes)
                .putLong(PutFrame.SIGNAL_OFFSET, signalOffset)
                .putLong(PutFrame.SIGNAL_VALUE, signalValue);
    }

    /**
     * Writes until the queue is empty, the socket is full or a slice has been sent. Returns whether it sent anything.
     */
    boolean write(GatheringByteChannel channel) throws IOException {
        long total = 0;
        while (pending > 0 && total < PutFrame.SLICE_BYTES) {
            ByteBuffer header = headers[oldest];
            long left = header.getLong(PutFrame.BYTES) - sent;
            int headerLeft = header.remaining();
            parts[0] = header;
            if (left > 0) {
                parts[1] = staging.prefixOf(sources[oldest] + sent, Math.min(left, PutFrame.SLICE_BYTES));
            }
            long written = channel.write(parts, 0, left > 0 ? 2 : 1);
            total += written;
            if (written < headerLeft + left) {
                sent += Math.max(0, written - headerLeft);
                break;
            }
            sent = 0;
            oldest = (oldest + 1) % headers.length;
            pending--;
        }
        return total > 0;
    }
}
