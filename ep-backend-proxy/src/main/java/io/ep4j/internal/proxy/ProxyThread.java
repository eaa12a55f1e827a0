package io.ep4j.internal.proxy;

import io.ep4j.EpException;
import io.ep4j.spi.Transport;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/**
 * The thread that drains a rank's outboxes into its transports, and drives their receiving. It allocates nothing as it
 * runs, and never calls the device: such a call could queue behind the kernel that waits for this thread.
 */
final class ProxyThread implements AutoCloseable {
    private static final long SHORTEST_NAP_NANOS = TimeUnit.MICROSECONDS.toNanos(20);
    private static final long LONGEST_NAP_NANOS = TimeUnit.MILLISECONDS.toNanos(1);

    /** A nap lasts this fraction of the time spent idle, which bounds the delay it adds by the same fraction. */
    private static final int IDLE_PER_NAP = 8;

    private static final Duration EXIT_GRACE = Duration.ofSeconds(5);

    /** The thread did not end, so what it uses cannot be freed. */
    static final class StuckException extends EpException {
        StuckException(String message) {
            super(message);
        }
    }

    private final OutboxReader[] backlogs;
    private final PeerQueue[] queues;
    private final @Nullable PeerQueue[] queueOfRank;
    private final Transport[] transports;
    private final LinkStates links;
    private final long pollNanos;
    private final Duration timeout;
    private final Thread thread;

    private volatile long rowBytes;
    private volatile long closeDeadline;
    private volatile boolean closing;

    ProxyThread(
            int rank,
            List<OutboxReader> backlogs,
            List<PeerQueue> queues,
            List<Transport> transports,
            LinkStates links,
            ProxyOptions options) {
        this.backlogs = backlogs.toArray(OutboxReader[]::new);
        this.queues = queues.toArray(PeerQueue[]::new);
        queueOfRank =
                new PeerQueue[queues.stream().mapToInt(PeerQueue::peer).max().orElse(-1) + 1];
        queues.forEach(queue -> queueOfRank[queue.peer()] = queue);
        this.transports = transports.toArray(Transport[]::new);
        this.links = links;
        pollNanos = options.pollTime().toNanos();
        timeout = options.timeout();
        thread = new Thread(this::run, "ep4j-proxy-" + rank);
        thread.setDaemon(true);
    }

    void start() {
        thread.start();
    }

    long rowBytes() {
        return rowBytes;
    }

    private void run() {
        try {
            long lastWork = System.nanoTime();
            while (!closing || !isDrained()) {
                boolean worked = turn();
                long now = System.nanoTime();
                if (closing && now - closeDeadline > 0) {
                    failUndelivered();
                    return;
                }
                if (worked) {
                    lastWork = now;
                } else {
                    rest(now - lastWork);
                }
            }
        } catch (RuntimeException | Error e) {
            links.failAll("this rank's proxy thread stopped: " + e, e);
        }
    }

    private boolean turn() {
        boolean worked = false;
        for (OutboxReader outboxReader : backlogs) {
            for (OutboxReader.Put put = outboxReader.take(); put != null; put = outboxReader.take()) {
                enqueue(put);
                worked = true;
            }
        }
        for (PeerQueue queue : queues) {
            worked |= !queue.isEmpty() && queue.advance(links);
        }
        for (OutboxReader outboxReader : backlogs) {
            outboxReader.retireFinished();
        }
        for (Transport transport : transports) {
            worked |= transport.progress();
        }
        return worked;
    }

    @SuppressWarnings("NonAtomicVolatileUpdate") // Only this thread writes rowBytes.
    private void enqueue(OutboxReader.Put put) {
        int peer = put.peer();
        PeerQueue queue = peer >= 0 && peer < queueOfRank.length ? queueOfRank[peer] : null;
        if (queue == null || !put.isWithinStaging()) {
            throw new IllegalStateException("an outbox holds what no link can carry: " + put);
        }
        rowBytes += put.rowBytes();
        queue.add(put);
    }

    @SuppressWarnings("ThreadPriorityCheck") // A kernel, or another rank's proxy, may be waiting for this core.
    private void rest(long idleNanos) {
        if (idleNanos < pollNanos) {
            Thread.yield();
        } else {
            long nap = (idleNanos - pollNanos) / IDLE_PER_NAP;
            LockSupport.parkNanos(Math.max(SHORTEST_NAP_NANOS, Math.min(nap, LONGEST_NAP_NANOS)));
        }
    }

    private boolean isDrained() {
        for (OutboxReader outboxReader : backlogs) {
            if (!outboxReader.isEmpty()) {
                return false;
            }
        }
        return true;
    }

    private void failUndelivered() {
        Arrays.stream(queues)
                .filter(queue -> !queue.isEmpty())
                .forEach(queue -> links.fail(
                        queue.peer(),
                        "puts were still undelivered " + timeout.toMillis() + " ms after close; check that rank "
                                + queue.peer() + " is running, or raise timeout",
                        null));
    }

    /** Delivers what the outboxes hold, within the timeout, and ends the thread. */
    @Override
    public void close() {
        closeDeadline = System.nanoTime() + timeout.toNanos();
        closing = true;
        LockSupport.unpark(thread);
        long giveUp = closeDeadline + EXIT_GRACE.toNanos();
        boolean interrupted = false;
        while (thread.isAlive() && System.nanoTime() - giveUp < 0) {
            try {
                TimeUnit.NANOSECONDS.timedJoin(thread, giveUp - System.nanoTime());
            } catch (InterruptedException e) {
                interrupted = true;
                closeDeadline = System.nanoTime();
            }
        }
        if (interrupted) {
            Thread.currentThread().interrupt();
        }
        if (thread.isAlive()) {
            throw new StuckException("the proxy thread is stuck at " + Arrays.toString(thread.getStackTrace()));
        }
    }
}
