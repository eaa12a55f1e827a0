package io.ep4j.internal.rendezvous;

import io.ep4j.SetupException;
import io.ep4j.internal.net.Frames;
import io.ep4j.internal.text.Format;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** One group's all-gathers, with a thread for each rank. The first failure is final, and the same for all. */
final class AllGatherState {
    private final int ranks;
    private final AtomicInteger owed;
    private Round current;
    private @Nullable String failure;

    /** Makes the rounds of a group. {@code owed} grows by one for each call of {@link #gather}, once its end is known. */
    AllGatherState(int ranks, AtomicInteger owed) {
        this.owed = owed;
        this.ranks = ranks;
        current = new Round(ranks);
    }

    int ranks() {
        return ranks;
    }

    /** Waits for every rank's bytes. A round that was complete is delivered even if a rank has left since. */
    synchronized Round gather(int rank, byte[] mine, Duration timeout) {
        Round round = current;
        if (failure != null) {
            owed.incrementAndGet();
        } else {
            round.parts[rank] = mine;
            if (++round.arrived == ranks) {
                owed.addAndGet(ranks);
                current = new Round(ranks);
                notifyAll();
            }
        }
        long deadline = System.nanoTime() + timeout.toNanos();
        while (round.arrived < ranks) {
            if (failure != null) {
                throw new SetupException(failure);
            }
            long left = deadline - System.nanoTime();
            if (left <= 0) {
                List<Integer> late = IntStream.range(0, ranks)
                        .filter(other -> round.parts[other] == null)
                        .boxed()
                        .toList();
                fail(Format.ranks(late) + " did not reach the group's next set-up step within "
                        + Format.duration(timeout) + "; see what holds it up, or raise rendezvous.timeout");
                continue;
            }
            try {
                TimeUnit.NANOSECONDS.timedWait(this, left);
            } catch (InterruptedException e) {
                Thread.currentThread().interrupt();
                fail("rank " + rank + " was interrupted during set-up");
            }
        }
        return round;
    }

    void leave(int rank) {
        fail(left(rank));
    }

    static String left(int rank) {
        return "rank " + rank + " left the group: it closed, failed or died; its own log has the cause";
    }

    private synchronized void fail(String cause) {
        if (failure == null) {
            failure = cause;
            owed.addAndGet(current.arrived);
            notifyAll();
        }
    }

    /** The bytes of one all-gather. */
    static final class Round {
        private final byte[][] parts;
        private int arrived;
        private byte @Nullable [] packed;

        private Round(int ranks) {
            parts = new byte[ranks][];
        }

        List<byte[]> parts() {
            return Arrays.asList(parts);
        }

        /** Returns the parts as they go on the wire, made once for all ranks. */
        synchronized byte[] packed() {
            if (packed == null) {
                packed = Frames.pack(parts());
            }
            return packed;
        }
    }
}
