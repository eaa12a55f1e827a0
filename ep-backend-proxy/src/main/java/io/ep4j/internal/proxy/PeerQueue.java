package io.ep4j.internal.proxy;

import io.ep4j.spi.Transport;
import org.jspecify.annotations.Nullable;

/** The unfinished puts to one peer, oldest first. Each peer has its own queue, so a slow peer delays no other. */
final class PeerQueue {
    final PeerCounters counters = new PeerCounters();
    private final int peer;
    private final Transport transport;
    private final int depth;
    private OutboxReader.@Nullable Put oldest;
    private OutboxReader.@Nullable Put firstUnstarted;
    private OutboxReader.@Nullable Put newest;
    private int started;

    PeerQueue(int peer, Transport transport, int depth) {
        this.peer = peer;
        this.transport = transport;
        this.depth = depth;
    }

    int peer() {
        return peer;
    }

    boolean isEmpty() {
        return oldest == null;
    }

    void add(OutboxReader.Put put) {
        counters.taken(put.bytes());
        if (oldest == null || newest == null) {
            oldest = put;
        } else {
            newest.next = put;
        }
        newest = put;
        if (firstUnstarted == null) {
            firstUnstarted = put;
        }
    }

    /**
     * Starts the puts that the transport has room for, and finishes those that it has completed. Returns whether any
     * did.
     */
    boolean advance(LinkStates links) {
        boolean moved = false;
        while (firstUnstarted != null && started < depth && links.isUp(peer)) {
            firstUnstarted.start(transport);
            firstUnstarted = firstUnstarted.next;
            started++;
            moved = true;
        }
        // Puts on a link that is down are dropped, so that they do not keep a kernel waiting for room in the outbox.
        boolean up = links.isUp(peer);
        int pending = up ? transport.pending(peer) : 0;
        while (oldest != null && (started > pending || !up)) {
            oldest.finish();
            counters.finished();
            oldest = oldest.next;
            started--;
            moved = true;
        }
        if (!up) {
            firstUnstarted = null;
            started = 0;
        }
        return moved;
    }
}
