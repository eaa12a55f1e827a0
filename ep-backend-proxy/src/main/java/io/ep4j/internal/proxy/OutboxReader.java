package io.ep4j.internal.proxy;

import io.ep4j.internal.proxy.wire.StagingView;
import io.ep4j.spi.Outbox;
import io.ep4j.spi.Transport;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** The puts of one outbox from when the proxy takes them, in order, until it retires them, in order too. */
final class OutboxReader {
    /** A taken put, and its place in a {@link PeerQueue}. There is one to an outbox entry, used again and again. */
    final class Put {
        private long number;
        private boolean done;

        @Nullable
        Put next;

        int peer() {
            return outbox.peer(number);
        }

        long bytes() {
            return outbox.bytes(number);
        }

        long rowBytes() {
            return outbox.rowBytes(number);
        }

        boolean isWithinStaging() {
            long bytes = outbox.bytes(number);
            return StagingView.holds(stagingBytes, outbox.sourceOffset(number), bytes)
                    && StagingView.holds(stagingBytes, outbox.destinationOffset(number), bytes)
                    && StagingView.holdsSignal(stagingBytes, outbox.signalOffset(number));
        }

        void start(Transport transport) {
            // A transport orders every signal after the earlier puts, so a fenced put needs nothing more.
            transport.put(
                    peer(),
                    outbox.sourceOffset(number),
                    outbox.destinationOffset(number),
                    outbox.bytes(number),
                    outbox.signalOffset(number),
                    outbox.signalValue(number));
        }

        void finish() {
            done = true;
        }

        @Override
        public String toString() {
            return "a put of " + outbox.bytes(number) + " bytes from offset " + outbox.sourceOffset(number)
                    + " to offset " + outbox.destinationOffset(number) + " of rank " + peer() + ", with its signal at "
                    + outbox.signalOffset(number) + ", in " + stagingBytes + " bytes of staging";
        }
    }

    private final Outbox outbox;
    private final long stagingBytes;
    private final Put[] puts;
    private long taken;
    private long retired;

    /** @param stagingBytes how much of the staging this outbox's puts may touch */
    OutboxReader(ByteBuffer ring, int entries, long stagingBytes) {
        outbox = new Outbox(ring, entries);
        this.stagingBytes = stagingBytes;
        puts = new Put[entries];
        for (int i = 0; i < entries; i++) {
            puts[i] = new Put();
        }
    }

    /** Returns the next put, if it has been written. */
    @Nullable
    Put take() {
        if (taken - retired == puts.length || !outbox.isReady(taken)) {
            return null;
        }
        Put put = puts[(int) (taken % puts.length)];
        put.number = taken++;
        put.done = false;
        put.next = null;
        return put;
    }

    /** Gives the kernels back the entries before the first unfinished put. */
    void retireFinished() {
        long before = retired;
        while (retired < taken && puts[(int) (retired % puts.length)].done) {
            retired++;
        }
        if (retired != before) {
            outbox.retire(retired);
        }
    }

    boolean isEmpty() {
        return retired == taken && !outbox.isReady(taken);
    }
}
