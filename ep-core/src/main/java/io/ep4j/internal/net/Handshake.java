package io.ep4j.internal.net;

import java.io.EOFException;
import java.io.IOException;
import java.net.ProtocolException;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.Arrays;
import java.util.HexFormat;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/**
 * A mutual challenge by which both ends of a new socket prove that they know the job's secret, without sending it.
 *
 * <p>The listener sends a nonce; the caller answers with its own and an HMAC-SHA256 of both; only then does the listener
 * send its HMAC. It reads no byte beyond its own, and leaves the socket open and its timeout as it was. It works on
 * {@code SocketChannel.socket()} while the channel is blocking. What follows it is neither encrypted nor signed.
 */
public final class Handshake {
    private static final byte[] MAGIC = "ep4j/1\r\n".getBytes(StandardCharsets.US_ASCII);
    private static final int BYTES = 32;
    private static final String HMAC = "HmacSHA256";
    private static final SecureRandom RANDOM = new SecureRandom();

    private final Socket socket;
    private final String secret;
    private final String purpose;
    private final long deadline;

    private Handshake(Socket socket, String secret, String purpose, Duration timeout) {
        this.socket = socket;
        this.secret = secret;
        this.purpose = purpose;
        deadline = System.nanoTime() + timeout.toNanos();
    }

    /** The other end runs ep4j, but with another secret or for another purpose. */
    public static final class RejectedException extends IOException {
        RejectedException() {
            super("the other end has another job secret, or belongs to another job");
        }
    }

    /** Returns a secret for a job that was given none. */
    public static String newSecret() {
        return HexFormat.of().formatHex(nonce());
    }

    /**
     * Runs the listener's half.
     *
     * @param purpose what the socket is for, the same at both ends; a proof for one purpose is no good for another
     * @param timeout for the whole exchange
     */
    public static void accept(Socket socket, String secret, String purpose, Duration timeout) throws IOException {
        int before = socket.getSoTimeout();
        new Handshake(socket, secret, purpose, timeout).challenge();
        socket.setSoTimeout(before);
    }

    /** Runs the caller's half, with the arguments of {@link #accept}. It sends nothing to what is not ep4j. */
    public static void connect(Socket socket, String secret, String purpose, Duration timeout) throws IOException {
        int before = socket.getSoTimeout();
        new Handshake(socket, secret, purpose, timeout).answer();
        socket.setSoTimeout(before);
    }

    private void challenge() throws IOException {
        byte[] mine = nonce();
        send(MAGIC, mine);
        byte[] theirs = receive(BYTES);
        if (!MessageDigest.isEqual(receive(BYTES), proof("caller", mine, theirs))) {
            socket.getOutputStream().write(new byte[BYTES]);
            throw new RejectedException();
        }
        socket.getOutputStream().write(proof("listener", mine, theirs));
    }

    private void answer() throws IOException {
        if (!Arrays.equals(receive(MAGIC.length), MAGIC)) {
            throw new ProtocolException("what listens there is not this version of ep4j");
        }
        byte[] theirs = receive(BYTES);
        byte[] mine = nonce();
        send(mine, proof("caller", theirs, mine));
        if (!MessageDigest.isEqual(receive(BYTES), proof("listener", theirs, mine))) {
            throw new RejectedException();
        }
    }

    private byte[] proof(String role, byte[] listenerNonce, byte[] callerNonce) {
        try {
            Mac mac = Mac.getInstance(HMAC);
            // The prefix makes an empty secret a valid key.
            mac.init(new SecretKeySpec(("ep4j " + secret).getBytes(StandardCharsets.UTF_8), HMAC));
            mac.update(listenerNonce);
            mac.update(callerNonce);
            return mac.doFinal((role + " " + purpose).getBytes(StandardCharsets.UTF_8));
        } catch (GeneralSecurityException e) {
            throw new IllegalStateException("every JDK has " + HMAC, e);
        }
    }

    private void send(byte[] first, byte[] second) throws IOException {
        socket.getOutputStream()
                .write(ByteBuffer.allocate(first.length + second.length)
                        .put(first)
                        .put(second)
                        .array());
    }

    private byte[] receive(int count) throws IOException {
        byte[] bytes = new byte[count];
        for (int have = 0; have < count; ) {
            long millis = (deadline - System.nanoTime()) / 1_000_000;
            if (millis <= 0) {
                throw new SocketTimeoutException("the other end did not finish the handshake in time");
            }
            socket.setSoTimeout((int) Math.min(millis, Integer.MAX_VALUE));
            int got = socket.getInputStream().read(bytes, have, count - have);
            if (got < 0) {
                throw new EOFException("the other end closed during the handshake");
            }
            have += got;
        }
        return bytes;
    }

    private static byte[] nonce() {
        byte[] nonce = new byte[BYTES];
        RANDOM.nextBytes(nonce);
        return nonce;
    }
}
