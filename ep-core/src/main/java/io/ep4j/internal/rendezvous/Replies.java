package io.ep4j.internal.rendezvous;

import io.ep4j.SetupException;
import io.ep4j.internal.net.Frames;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.ProtocolException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.DeflaterOutputStream;
import java.util.zip.InflaterInputStream;

/**
 * Encodes the replies of the {@link RendezvousServer}. The first byte of a reply gives its kind. A successful reply
 * then has one frame for each rank's <em>part</em>, the bytes that the rank contributed to the all-gather. A failed
 * reply has the text of the error.
 */
final class Replies {
    static final int MAX_PART_BYTES = 16 << 20;
    static final int MAX_REPLY_BYTES = 1 << 30;

    private static final int PLAIN = 0;
    private static final int DEFLATED = 1;
    private static final int FAILED = 2;

    /** Larger replies are compressed. The parts of a large group are similar, and every rank receives all of them. */
    private static final int DEFLATE_ABOVE_BYTES = 256 << 10;

    private Replies() {}

    static byte[] encode(List<byte[]> parts) {
        boolean deflate = parts.stream().mapToLong(part -> part.length).sum() > DEFLATE_ABOVE_BYTES;
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        bytes.write(deflate ? DEFLATED : PLAIN);
        try (OutputStream out = deflate ? new DeflaterOutputStream(bytes) : bytes) {
            for (byte[] part : parts) {
                Frames.write(out, part);
            }
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
        return bytes.toByteArray();
    }

    static byte[] encodeFailure(String error) {
        return ((char) FAILED + error).getBytes(StandardCharsets.UTF_8);
    }

    /** Returns the parts of a successful reply, or throws the error of a failed reply. */
    static List<byte[]> decode(byte[] reply, int partCount) throws IOException {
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
            // A few compressed bytes can inflate to any length, so the limit also applies to the inflated total.
            for (int bytesLeft = MAX_REPLY_BYTES; parts.size() < partCount; ) {
                byte[] part = Frames.read(in, Math.min(bytesLeft, MAX_PART_BYTES));
                bytesLeft -= part.length;
                parts.add(part);
            }
        }
        return parts;
    }
}
