package io.ep4j.internal.net;

import io.ep4j.SetupException;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.ProtocolException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.DeflaterOutputStream;
import java.util.zip.InflaterInputStream;

/** The rendezvous on the wire. A frame is a length and that many bytes; a reply's first byte is its kind. */
public final class Frames {
    /** The most that one rank may bring to an all-gather. */
    public static final int MAX_PART_BYTES = 16 << 20;

    public static final int MAX_REPLY_BYTES = 1 << 30;

    private static final int PLAIN = 0;
    private static final int DEFLATED = 1;
    private static final int FAILED = 2;

    /** A large group's parts are much alike, and the hub sends all of them to every rank. */
    private static final int DEFLATE_ABOVE_BYTES = 256 << 10;

    private Frames() {}

    public static void write(OutputStream out, byte[] body) throws IOException {
        out.write(ByteBuffer.allocate(Integer.BYTES + body.length)
                .putInt(body.length)
                .put(body)
                .array());
    }

    public static byte[] read(InputStream in, int mostBytes) throws IOException {
        int length = new DataInputStream(in).readInt();
        if (length < 0 || length > mostBytes) {
            throw new ProtocolException("a frame claims " + length + " bytes, but may have " + mostBytes);
        }
        byte[] body = in.readNBytes(length);
        if (body.length < length) {
            throw new EOFException("a frame ends after " + body.length + " of " + length + " bytes");
        }
        return body;
    }

    public static byte[] pack(List<byte[]> parts) {
        boolean deflate = parts.stream().mapToLong(part -> part.length).sum() > DEFLATE_ABOVE_BYTES;
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        bytes.write(deflate ? DEFLATED : PLAIN);
        try (OutputStream out = deflate ? new DeflaterOutputStream(bytes) : new DataOutputStream(bytes)) {
            for (byte[] part : parts) {
                write(out, part);
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return bytes.toByteArray();
    }

    public static byte[] failure(String text) {
        return ((char) FAILED + text).getBytes(StandardCharsets.UTF_8);
    }

    /** Returns a reply's parts, or throws the failure that it carries. */
    public static List<byte[]> unpack(byte[] reply, int count) throws IOException {
        InputStream body = new ByteArrayInputStream(reply);
        int kind = body.read();
        if (kind == FAILED) {
            throw new SetupException(new String(body.readAllBytes(), StandardCharsets.UTF_8));
        }
        if (kind != PLAIN && kind != DEFLATED) {
            throw new ProtocolException("a reply is of the unknown kind " + kind);
        }
        List<byte[]> parts = new ArrayList<>();
        try (InputStream in = kind == DEFLATED ? new InflaterInputStream(body) : body) {
            // A few bytes can inflate to any length.
            for (int left = MAX_REPLY_BYTES; parts.size() < count; ) {
                byte[] part = read(in, Math.min(left, MAX_PART_BYTES));
                left -= part.length;
                parts.add(part);
            }
        }
        return parts;
    }
}
