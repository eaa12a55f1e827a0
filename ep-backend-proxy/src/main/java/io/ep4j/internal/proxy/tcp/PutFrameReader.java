package io.ep4j.internal.proxy.tcp;

import io.ep4j.internal.proxy.wire.StagingView;
import java.io.EOFException;
import java.io.IOException;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.nio.channels.ScatteringByteChannel;

/** Reads one connection's puts straight into the staging. It trusts nothing in a header. */
final class PutFrameReader {
    private final StagingView stagingView;
    private final ByteBuffer header = PutFrame.newHeader();
    private final ByteBuffer[] parts = {header, header};
    private long destination;
    private long left;
    private long signalOffset;
    private long signalValue;

    PutFrameReader(StagingView stagingView) {
        this.stagingView = stagingView;
    }

    /**
     * Reads until the channel is empty or a slice has come, and returns whether anything came.
     *
     * @throws IOException at the end of the stream, or at a header that points outside the staging
     */
    boolean read(ScatteringByteChannel channel) throws IOException {
        long total = 0;
        while (total < PutFrame.SLICE_BYTES) {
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
        parts[0] = stagingView.startOf(destination, Math.min(left, PutFrame.SLICE_BYTES));
        long read = channel.read(parts, 0, parts[0].remaining() == left ? 2 : 1);
        if (read > 0) {
            long bytes = Math.min(read, left);
            destination += bytes;
            left -= bytes;
            if (left == 0) {
                stagingView.signal(signalOffset, signalValue);
            }
        }
        return read;
    }

    private void begin() throws ProtocolException {
        destination = header.getLong(PutFrame.DESTINATION);
        long bytes = header.getLong(PutFrame.BYTES);
        signalOffset = header.getLong(PutFrame.SIGNAL_OFFSET);
        signalValue = header.getLong(PutFrame.SIGNAL_VALUE);
        if (!StagingView.holds(stagingView.bytes(), destination, bytes)
                || !StagingView.holdsSignal(stagingView.bytes(), signalOffset)) {
            throw new ProtocolException("the peer sent a put of " + bytes + " bytes to offset " + destination
                    + " with its signal at " + signalOffset + ", which does not fit " + stagingView.bytes()
                    + " bytes of staging");
        }
        header.clear();
        left = bytes;
        if (left == 0) {
            stagingView.signal(signalOffset, signalValue);
        }
    }
}
