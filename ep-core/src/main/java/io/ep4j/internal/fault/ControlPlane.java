package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.fault.ControlMessages.ShrinkProposal;
import io.ep4j.spi.Rendezvous;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;

/** How a rank's sentry reaches the others: it can ask any, and has standing lines to a few. Thread-safe. */
interface ControlPlane extends AutoCloseable {
    /** What the others reach. It may throw {@link io.ep4j.SetupException} for bytes that make no sense. */
    interface Handler {
        byte[] onRequest(byte[] question);

        void onNotification(byte[] news);

        /** Hears that a neighbour's line has ended, after all that was sent on it. */
        void onDisconnect(int peer);
    }

    /** A rank gave no answer. The message says what it did, to follow "it". */
    final class NoReplyException extends Exception {
        /** {@code DIED} if nothing listens, whatever the reason; or {@code FROZEN}, or {@code UNREACHABLE}. */
        final Fault.Kind kind;

        NoReplyException(Fault.Kind kind, String text) {
            super(text, null, false, false);
            this.kind = kind;
        }

        String text() {
            return String.valueOf(getMessage());
        }
    }

    /**
     * Returns the ranks a power of two away, either way round. So news crosses a group in a few hops and by many routes,
     * and one of 2048 ranks has 21 lines.
     */
    static List<Integer> neighbours(int rank, int ranks) {
        return IntStream.iterate(1, step -> step < ranks, step -> 2 * step)
                .flatMap(step -> IntStream.of((rank + step) % ranks, (rank - step + ranks) % ranks))
                .distinct()
                .sorted()
                .boxed()
                .toList();
    }

    /** Makes the lines, while all ranks do the same. */
    void connect();

    byte[] request(int peer, byte[] question, Duration patience) throws NoReplyException;

    /** Sends to every neighbour, and as a rule returns once the news would outlive this process. */
    void notifyNeighbours(byte[] news);

    /** A rendezvous that waits for its other ranks, and how they find it. Any thread may close it. */
    record ShrinkAttempt(ShrinkProposal proposal, Rendezvous rendezvous) {}

    /** Opens a rendezvous for some ranks, of which this is the first. */
    ShrinkAttempt host(List<Integer> members, Duration timeout);

    /** Returns this rank's end of another's {@link #host}. */
    Rendezvous join(ShrinkProposal shrinkProposal, Duration timeout);

    @Override
    void close();
}
