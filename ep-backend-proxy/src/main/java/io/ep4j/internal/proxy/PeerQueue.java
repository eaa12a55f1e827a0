package io.ep4j.internal.proxy;

import io.ep4j.spi.Transport;
import org.jspecify.annotations.Nullable;

/** The unfinished puts to one peer, oldest first. Each peer has its own, so a slow one holds up no other. */
final class PeerQueue {
    final PeerCounters totals = new PeerCounters();
    private final int peer;
    private final Transport transport;
    private final int depth;
    private OutboxReader.@Nullable Put oldest;
    private OutboxReader.@Nullable Put firstWaiting;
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
        totals.taken(put.bytes());
        if (oldest == null || newest == null) {
            oldest = put;
        } else {
            newest.next = put;
        }
        newest = put;
        if (firstWaiting == null) {
            firstWaiting = put;
        }
    }

    /** Starts what the transport has room for, and finishes what it is done with. Returns whether anything moved. */
    boolean advance(LinkStates links) {
        boolean moved = false;
        while (firstWaiting != null && started < depth && links.isUp(peer)) {
            firstWaiting.start(transport);
            firstWaiting = firstWaiting.next;
            started++;
            moved = true;
        }
        // Puts to a peer that has gone are dropped, so that no kernel waits for room on their account.
        boolean up = links.isUp(peer);
        int pending = up ? transport.pending(peer) : 0;
        while (oldest != null && (started > pending || !up)) {
            oldest.finish();
            totals.finished();
            oldest = oldest.next;
            started--;
            moved = true;
        }
        if (!up) {
            firstWaiting = null;
            started = 0;
        }
        return moved;
    }
}
