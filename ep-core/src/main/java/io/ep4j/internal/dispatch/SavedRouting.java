package io.ep4j.internal.dispatch;

import io.ep4j.Layout;
import io.ep4j.RoutingHandle;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.lifetime.TrackedLifetime;
import org.jspecify.annotations.Nullable;

/**
 * A {@link RoutingHandle}. It owns device memory that the {@code ROUTE} phase writes in place of the lane's scratch
 * memory, and it remembers on the host which kind of dispatch wrote there.
 */
public final class SavedRouting implements RoutingHandle {
    private final GroupLayout groupLayout;
    private final long address;
    private final Runnable free;
    private final TrackedLifetime lifetime = new TrackedLifetime();

    /** Null while the handle holds no routing. */
    private @Nullable Layout layout;

    private boolean lowLatency;
    private int tokens;

    /** Takes ownership of the {@link GroupLayout#routing routing layout}'s bytes of device memory, which {@code free} frees. */
    public SavedRouting(GroupLayout groupLayout, long address, Runnable free) {
        this.groupLayout = groupLayout;
        this.address = address;
        this.free = free;
    }

    /** Returns a handle as this class if the rank with this layout made it, and otherwise null. */
    @SuppressWarnings("ReferenceEquality") // Each rank has its own GroupLayout object.
    static @Nullable SavedRouting ofRank(@Nullable RoutingHandle handle, GroupLayout groupLayout) {
        return handle instanceof SavedRouting saved && saved.groupLayout == groupLayout ? saved : null;
    }

    /** Returns why a dispatch of this kind cannot reuse the saved routing, or null if it can. */
    @Nullable
    String reuseError(long wantedTokens, Layout wantedLayout, boolean wantedLowLatency) {
        if (layout == null) {
            return "dispatch got a handle that holds no routing; fill the handle first, by a dispatch with Routing.keptIn that is not rejected";
        }
        if (tokens == wantedTokens && layout == wantedLayout && lowLatency == wantedLowLatency) {
            return null;
        }
        return "dispatch got " + describe(wantedTokens, wantedLayout, wantedLowLatency) + " but its handle holds "
                + describe(tokens, layout, lowLatency) + "; pass the same as the dispatch that filled the handle";
    }

    TrackedLifetime lifetime() {
        return lifetime;
    }

    long address() {
        return address;
    }

    /** Records the kind of dispatch that is writing its routing here. */
    void fill(int batchTokens, Layout batchLayout, boolean batchLowLatency) {
        tokens = batchTokens;
        layout = batchLayout;
        lowLatency = batchLowLatency;
    }

    /** Empties the handle after a rejected dispatch, so that older routing cannot be mistaken for that dispatch's. */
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
