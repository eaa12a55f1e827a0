package io.ep4j.internal.proxy;

import io.ep4j.spi.Network;
import java.util.concurrent.atomic.AtomicLong;

/** The counters of one {@link PeerQueue}. Only the proxy thread writes them, so they need no atomic addition. */
final class PeerCounters implements Network.LinkCounters {
    private final AtomicLong bytes = new AtomicLong();
    private final AtomicLong puts = new AtomicLong();
    private final AtomicLong depth = new AtomicLong();

    void taken(long putBytes) {
        add(bytes, putBytes);
        add(puts, 1);
        add(depth, 1);
    }

    void finished() {
        add(depth, -1);
    }

    @Override
    public long bytes() {
        return bytes.get();
    }

    @Override
    public long puts() {
        return puts.get();
    }

    @Override
    public long queueDepth() {
        return depth.get();
    }

    /** Opaque ordering is enough: a reader must see the value eventually, and relies on no earlier write. */
    private static void add(AtomicLong total, long amount) {
        total.setOpaque(total.getPlain() + amount);
    }
}
