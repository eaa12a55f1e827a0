package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.fault.ControlMessages.ShrinkProposal;
import io.ep4j.spi.Rendezvous;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;

/**
 * How a rank's watchdog reaches the other watchdogs. It can send a request to any rank, and it keeps connections open
 * to a few {@link #neighbours}, for notifications. Thread-safe.
 */
interface ControlPlane extends AutoCloseable {
    /** Takes what other ranks send. Its methods may throw {@link io.ep4j.SetupException} for malformed bytes. */
    interface Receiver {
        byte[] onRequest(byte[] request);

        void onNotification(byte[] notification);

        /** Is called when the connection to a neighbour has ended, after every notification that was sent on it. */
        void onDisconnect(int peer);
    }

    /** A rank did not reply to a request. The message says what the rank did instead, to follow "rank 3". */
    final class NoReplyException extends Exception {
        /** {@code FROZEN}, {@code UNREACHABLE}, or {@code DIED} if nothing listens, even after an orderly close. */
        final Fault.Kind kind;

        NoReplyException(Fault.Kind kind, String text) {
            super(text, null, false, false);
            this.kind = kind;
        }

        String text() {
            return String.valueOf(getMessage());
        }
    }

    /** One attempt to open a smaller group: its proposal, and this rank's rendezvous, which any thread may close. */
    record ShrinkAttempt(ShrinkProposal proposal, Rendezvous rendezvous) {}

    /**
     * Returns the ranks that are a power of two away on the ring of ranks, in either direction. A notification
     * therefore crosses the group in a few hops and by many routes, and a rank in a group of 2048 has only 21
     * neighbours.
     */
    static List<Integer> neighbours(int rank, int ranks) {
        return IntStream.iterate(1, distance -> distance < ranks, distance -> 2 * distance)
                .flatMap(distance -> IntStream.of((rank + distance) % ranks, (rank - distance + ranks) % ranks))
                .distinct()
                .sorted()
                .boxed()
                .toList();
    }

    /** Starts to serve requests, and connects to the neighbours. All ranks call it at the same time. */
    void connect();

    byte[] request(int peer, byte[] request, Duration timeout) throws NoReplyException;

    /** Sends to every neighbour. It normally returns once the bytes would arrive even if this process exited. */
    void notifyNeighbours(byte[] notification);

    /** Opens a rendezvous for a new group, of which this rank is the first member. */
    ShrinkAttempt host(List<Integer> members, Duration timeout);

    /** Returns this rank's end of the rendezvous that another rank has opened with {@link #host}. */
    Rendezvous join(ShrinkProposal proposal, Duration timeout);

    @Override
    void close();
}
