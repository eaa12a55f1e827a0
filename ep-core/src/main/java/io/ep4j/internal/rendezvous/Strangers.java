package io.ep4j.internal.rendezvous;

import java.net.Socket;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/**
 * A hub's callers who have proved nothing yet. Each holds a thread, so they are few; and the oldest makes way for a new
 * one, so silent ones cannot keep a rank out. Thread-safe.
 */
final class Strangers {
    static final int MOST = 512;

    /** A caller's time to answer while others wait. A rank that is slower, and is dropped, dials again. */
    private static final Duration TURN = Duration.ofMillis(500);

    private final Map<Socket, Long> arrivals = new LinkedHashMap<>();

    /** Takes a caller in, after at most a turn. */
    synchronized void admit(Socket socket) {
        while (arrivals.size() >= MOST) {
            Map.Entry<Socket, Long> oldest = arrivals.entrySet().iterator().next();
            long left = oldest.getValue() + TURN.toNanos() - System.nanoTime();
            if (left <= 0 || !pause(left)) {
                RendezvousServer.closeQuietly(oldest.getKey());
                arrivals.remove(oldest.getKey());
            }
        }
        arrivals.put(socket, System.nanoTime());
    }

    /** Forgets a caller who has proved itself, or has gone. */
    synchronized void remove(Socket socket) {
        arrivals.remove(socket);
        notifyAll();
    }

    private boolean pause(long nanos) {
        try {
            TimeUnit.NANOSECONDS.timedWait(this, nanos);
            return true;
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            return false;
        }
    }
}
