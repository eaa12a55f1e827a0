package io.ep4j.internal.net;

import com.google.common.hash.Hashing;
import com.google.common.primitives.Bytes;
import java.io.EOFException;
import java.io.IOException;
import java.net.ProtocolException;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.Arrays;
import java.util.HexFormat;

/**
 * The challenge and response by which both ends of a new connection prove that they know the job's secret. The secret
 * itself is never sent.
 *
 * <ol>
 *   <li>The listener sends a magic string and a random nonce.
 *   <li>The client sends its own nonce, and an HMAC-SHA256 of both nonces.
 *   <li>If the client's HMAC is correct, the listener sends its own HMAC. Otherwise the listener sends zeros.
 * </ol>
 *
 * <p>The handshake reads none of the bytes that follow it. Those bytes are neither encrypted nor signed.
 */
public final class Handshake {
    private static final byte[] MAGIC = "ep4j/1\r\n".getBytes(StandardCharsets.US_ASCII);

    /** The length of a nonce, and also of an HMAC. */
    private static final int FIELD_BYTES = 32;

    private static final String CLIENT_ROLE = "caller";
    private static final String LISTENER_ROLE = "listener";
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

    /** Returns a random string, to serve as the secret of a job that was given none, or as a token. */
    public static String newSecret() {
        return HexFormat.of().formatHex(newNonce());
    }

    /**
     * Runs the listener's side.
     *
     * @param purpose what the connection is for. Both ends must give the same string, so an HMAC made for one purpose
     *     cannot be replayed for another
     * @param timeout the limit for the whole exchange, which is also left as the socket's read timeout
     */
    public static void accept(Socket socket, String secret, String purpose, Duration timeout) throws IOException {
        new Handshake(socket, secret, purpose, timeout).challenge();
        socket.setSoTimeout(Connector.millisUntil(System.nanoTime() + timeout.toNanos()));
    }

    /** Runs the client's side, with the arguments of {@link #accept}. It sends nothing to a server that is not ep4j. */
    public static void connect(Socket socket, String secret, String purpose, Duration timeout) throws IOException {
        new Handshake(socket, secret, purpose, timeout).respond();
    }

    private void challenge() throws IOException {
        byte[] listenerNonce = newNonce();
        send(MAGIC, listenerNonce);
        byte[] clientNonce = receive(FIELD_BYTES);
        if (!MessageDigest.isEqual(receive(FIELD_BYTES), hmac(CLIENT_ROLE, listenerNonce, clientNonce))) {
            send(new byte[FIELD_BYTES]);
            throw new RejectedException();
        }
        send(hmac(LISTENER_ROLE, listenerNonce, clientNonce));
    }

    private void respond() throws IOException {
        if (!Arrays.equals(receive(MAGIC.length), MAGIC)) {
            throw new ProtocolException("the program that listens there is not this version of ep4j");
        }
        byte[] listenerNonce = receive(FIELD_BYTES);
        byte[] clientNonce = newNonce();
        send(clientNonce, hmac(CLIENT_ROLE, listenerNonce, clientNonce));
        if (!MessageDigest.isEqual(receive(FIELD_BYTES), hmac(LISTENER_ROLE, listenerNonce, clientNonce))) {
            throw new RejectedException();
        }
    }

    private byte[] hmac(String role, byte[] listenerNonce, byte[] clientNonce) {
        // The prefix makes an empty secret a valid key.
        byte[] key = ("ep4j " + secret).getBytes(StandardCharsets.UTF_8);
        byte[] context = (role + " " + purpose).getBytes(StandardCharsets.UTF_8);
        return Hashing.hmacSha256(key)
                .hashBytes(Bytes.concat(listenerNonce, clientNonce, context))
                .asBytes();
    }

    private void send(byte[]... fields) throws IOException {
        socket.getOutputStream().write(Bytes.concat(fields));
    }

    /** The deadline covers all reads together, so a peer cannot prolong the handshake by sending a byte at a time. */
    private byte[] receive(int count) throws IOException {
        byte[] bytes = new byte[count];
        for (int received = 0; received < count; ) {
            if (System.nanoTime() - deadline >= 0) {
                throw new SocketTimeoutException("the other end did not finish the handshake in time");
            }
            socket.setSoTimeout(Connector.millisUntil(deadline));
            int read = socket.getInputStream().read(bytes, received, count - received);
            if (read < 0) {
                throw new EOFException("the other end closed the connection during the handshake");
            }
            received += read;
        }
        return bytes;
    }

    private static byte[] newNonce() {
        byte[] nonce = new byte[FIELD_BYTES];
        RANDOM.nextBytes(nonce);
        return nonce;
    }
}
