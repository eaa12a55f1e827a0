package io.ep4j.internal.proxy.tcp;

import io.ep4j.internal.proxy.StagingView;
import io.ep4j.spi.Outbox;
import java.io.EOFException;
import java.io.IOException;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.nio.channels.ScatteringByteChannel;

/** Reads one connection's puts straight into the staging. It validates every header. */
final class PutFrameReader {
    private final StagingView staging;
    private final ByteBuffer header = PutFrame.newHeader();
    private final ByteBuffer[] parts = {header, header};
    private long destination;
    private long left;
    private long signalOffset;
    private long signalValue;

    PutFrameReader(StagingView staging) {
        this.staging = staging;
    }

    /**
     * Reads until the socket is empty or a slice has arrived, and returns whether it read anything.
     *
     * @throws IOException at the end of the stream, or at a header that points outside the staging
     */
    boolean read(ScatteringByteChannel channel) throws IOException {
        long total = 0;
        while (total < PutFrame.SLICE_BYTES) {
            long read = left > 0 ? readPayload(channel) : channel.read(header);
            if (read < 0) {
                throw new EOFException("the peer closed the connection");
            }
            total += read;
            if (!header.hasRemaining()) {
                parseHeader();
            } else {
                break;
            }
        }
        return total > 0;
    }

    /** Returns whether the latest frame was the {@link PutFrame#CLOSE_MARKER}. */
    boolean sawCloseMarker() {
        return signalOffset == Outbox.NO_SIGNAL && signalValue == PutFrame.CLOSE_MARKER;
    }

    /** Reads more of the current payload. The last read also takes in the next header, which saves a system call. */
    private long readPayload(ScatteringByteChannel channel) throws IOException {
        parts[0] = staging.prefixOf(destination, Math.min(left, PutFrame.SLICE_BYTES));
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

    private void parseHeader() throws ProtocolException {
        destination = header.getLong(PutFrame.DESTINATION);
        long bytes = header.getLong(PutFrame.BYTES);
        signalOffset = header.getLong(PutFrame.SIGNAL_OFFSET);
        signalValue = header.getLong(PutFrame.SIGNAL_VALUE);
        if (!StagingView.isValidRange(staging.bytes(), destination, bytes)
                || !StagingView.isValidSignal(staging.bytes(), signalOffset)) {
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
