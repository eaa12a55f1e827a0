package io.ep4j.internal.dispatch;

import io.ep4j.Layout;
import io.ep4j.RoutingHandle;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.lifetime.TrackedLifetime;
import org.jspecify.annotations.Nullable;

/** A {@link RoutingHandle}: memory that ROUTE writes in place of the lane's own, and what the host knows of it. */
public final class SavedRouting implements RoutingHandle {
    private final GroupLayout groupLayout;
    private final long address;
    private final Runnable free;
    private final TrackedLifetime lifetime = new TrackedLifetime();
    private @Nullable Layout layout;
    private boolean lowLatency;
    private int tokens;

    /** Takes over {@link io.ep4j.internal.layout.GroupLayout#routingBytes} of device memory. */
    public SavedRouting(GroupLayout groupLayout, long address, Runnable free) {
        this.groupLayout = groupLayout;
        this.address = address;
        this.free = free;
    }

    /** Returns what is wrong with using a handle on a rank with this geometry, or null. */
    @SuppressWarnings("ReferenceEquality") // Each rank has a geometry of its own.
    static @Nullable String complaint(RoutingHandle handle, GroupLayout groupLayout) {
        if (!(handle instanceof SavedRouting kept) || kept.groupLayout != groupLayout) {
            return "dispatch got a handle of another rank or group; use one from this rank's newHandle()";
        }
        return kept.isClosed() ? "dispatch got a closed handle; keep it open until its last use" : null;
    }

    /** Returns what is wrong with dispatching so with this routing, or null. */
    @Nullable
    String complaintOfReuse(long wantedTokens, Layout wantedLayout, boolean wantedLowLatency) {
        if (layout == null) {
            return "dispatch got a handle that holds no routing; fill it first, by a dispatch with Routing.keptIn that is not refused";
        }
        if (tokens == wantedTokens && layout == wantedLayout && lowLatency == wantedLowLatency) {
            return null;
        }
        return "dispatch got " + describe(wantedTokens, wantedLayout, wantedLowLatency) + " but its handle holds "
                + describe(tokens, layout, lowLatency) + "; pass the same as the dispatch that filled it";
    }

    TrackedLifetime lease() {
        return lifetime;
    }

    long address() {
        return address;
    }

    /** Notes a dispatch that writes its routing here. */
    void fill(int batchTokens, Layout batchLayout, boolean batchLowLatency) {
        tokens = batchTokens;
        layout = batchLayout;
        lowLatency = batchLowLatency;
    }

    /** Notes that a dispatch that was to fill this was refused, so that an older routing cannot pass for its own. */
    void clear() {
        layout = null;
    }

    boolean isClosed() {
        return lifetime.isEnding();
    }

    @Override
    public synchronized void close() {
        if (!isClosed()) {
            lifetime.end();
            free.run();
        }
    }

    private static String describe(long tokens, Layout layout, boolean lowLatency) {
        return tokens + " tokens for layout " + layout + " and protocol " + (lowLatency ? "LOW_LATENCY" : "THROUGHPUT");
    }
}
