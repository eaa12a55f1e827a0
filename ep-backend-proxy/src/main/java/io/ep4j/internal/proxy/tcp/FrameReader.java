package io.ep4j.internal.proxy.tcp;

import io.ep4j.internal.proxy.wire.Staging;
import java.io.EOFException;
import java.io.IOException;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.nio.channels.ScatteringByteChannel;

/** Reads one connection's puts straight into the staging. It trusts nothing in a header. */
final class FrameReader {
    private final Staging staging;
    private final ByteBuffer header = Frame.newHeader();
    private final ByteBuffer[] parts = {header, header};
    private long destination;
    private long left;
    private long signalOffset;
    private long signalValue;

    FrameReader(Staging staging) {
        this.staging = staging;
    }

    /**
     * Reads until the channel is empty or a slice has come, and returns whether anything came.
     *
     * @throws IOException at the end of the stream, or at a header that points outside the staging
     */
    boolean read(ScatteringByteChannel channel) throws IOException {
        long total = 0;
        while (total < Frame.SLICE_BYTES) {
            long read = left > 0 ? readBytes(channel) : channel.read(header);
            if (read < 0) {
                throw new EOFException("the peer closed the connection");
            }
            total += read;
            if (!header.hasRemaining()) {
                begin();
            } else {
                break;
            }
        }
        return total > 0;
    }

    /** Reads more of the current put, and with its last bytes the next header, which saves a system call. */
    private long readBytes(ScatteringByteChannel channel) throws IOException {
        parts[0] = staging.startOf(destination, Math.min(left, Frame.SLICE_BYTES));
        long read = channel.read(parts, 0, parts[0].remaining() == left ? 2 : 1);
        if (read > 0) {
            long bytes = Math.min(read, left);
            destination += bytes;
            left -= bytes;
            if (left == 0) {
                staging.signal(signalOffset, signalValue);
            }
        }
        return read;
    }

    private void begin() throws ProtocolException {
        destination = header.getLong(Frame.DESTINATION);
        long bytes = header.getLong(Frame.BYTES);
        signalOffset = header.getLong(Frame.SIGNAL_OFFSET);
        signalValue = header.getLong(Frame.SIGNAL_VALUE);
        if (!Staging.holds(staging.bytes(), destination, bytes)
                || !Staging.holdsSignal(staging.bytes(), signalOffset)) {
            throw new ProtocolException("the peer sent a put of " + bytes + " bytes to offset " + destination
                    + " with its signal at " + signalOffset + ", which does not fit " + staging.bytes()
                    + " bytes of staging");
        }
        header.clear();
        left = bytes;
        if (left == 0) {
            staging.signal(signalOffset, signalValue);
        }
    }
}
