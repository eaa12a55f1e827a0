package io.ep4j.internal.net;

import java.io.DataInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.ProtocolException;
import java.nio.ByteBuffer;

/** Delimits the messages on a stream. A frame is a big-endian 32-bit length, followed by that many bytes. */
public final class Frames {
    private Frames() {}

    /** Writes a frame with a single call, so that the length does not leave in a packet of its own. */
    public static void write(OutputStream out, byte[] body) throws IOException {
        ByteBuffer frame = ByteBuffer.allocate(Integer.BYTES + body.length);
        out.write(frame.putInt(body.length).put(body).array());
    }

    /** Reads a frame's body. Memory is allocated as the bytes arrive, so a false length costs none. */
    public static byte[] read(InputStream in, int maxBytes) throws IOException {
        int length = new DataInputStream(in).readInt();
        if (length < 0 || length > maxBytes) {
            throw new ProtocolException("a frame claims " + length + " bytes, but the limit is " + maxBytes);
        }
        byte[] body = in.readNBytes(length);
        if (body.length < length) {
            throw new EOFException("a frame ends after " + body.length + " of " + length + " bytes");
        }
        return body;
    }
}
