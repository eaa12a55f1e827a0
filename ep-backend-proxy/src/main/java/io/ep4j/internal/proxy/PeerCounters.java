package io.ep4j.internal.proxy;

import io.ep4j.spi.Network;
import java.util.concurrent.atomic.AtomicLong;

/** What has gone through one {@link PeerQueue}. Only the proxy thread writes it, so it needs no atomic addition. */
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

    /** Opaque: a reader needs the value some time, and nothing that came before it. */
    private static void add(AtomicLong total, long amount) {
        total.setOpaque(total.getPlain() + amount);
    }
}
