package io.ep4j.internal.layout;

import io.ep4j.Layout;

/**
 * Divides an owned batch into rounds, each of which fits the window. The division depends only on figures that every
 * rank has, so all ranks agree on it.
 */
public record OwnedRounds(GroupLayout groupLayout, Capacity layer, Layout layout) {
    /** Returns the most rows that a rank can receive in one round. */
    public long capacity() {
        return groupLayout.capacity.rows(layout);
    }

    /** Returns the fewest rows of capacity with which any batch can pass, one token from each rank at a time. */
    public long minCapacity() {
        return (long) layer.ranks() * layer.maxRowsPerToken(layout);
    }

    /**
     * Returns the most tokens of a rank in one round. In an owned round, the window's rows hold the tokens that peers
     * load from this rank: its own, and those that it forwards as a gateway.
     */
    public int maxRoundTokens() {
        long holders = 1L + groupLayout.islands.maxSourcesPerGateway();
        return (int) Math.min(layer.spec().maxTokens(), groupLayout.capacity.maxRows() / holders);
    }

    /**
     * Returns the handle of a batch, which says how many rounds the batch takes.
     *
     * @param maxTokens the most tokens that any rank brings
     * @param maxRows the most rows that any rank receives. If they exceed the capacity, rounds are sized for the worst
     *     case, because only the totals are known
     * @param ownRows the rows that this rank receives
     */
    public HandleLayout handle(int maxTokens, long maxRows, long ownRows) {
        long limit = maxRows <= capacity() ? maxRoundTokens() : Math.min(maxRoundTokens(), capacity() / minCapacity());
        int tokens = (int) Math.max(1, Math.min(maxTokens, limit));
        int rounds = (int) Math.max(1, OffsetAllocator.divideUp(maxTokens, tokens));
        long rows = Math.min(Math.min(ownRows, capacity()), minCapacity() * tokens);
        long rowLists = layout == Layout.TOKEN ? 0 : Math.min(rows / 2, (long) layer.ranks() * tokens);
        Chunking chunking = groupLayout.throughput;
        RoutingLayout routing = new RoutingLayout(layer, tokens, chunking.tiles(tokens));
        long records = (long) groupLayout.islands.maxSourcesPerGateway() * tokens;
        ReceiveLayout receive = new ReceiveLayout(layer, records, chunking.chunksFor(tokens));
        return new HandleLayout(layer, routing, receive, rounds, tokens, rows, rowLists);
    }

    /** Returns the handle of any batch of up to {@code maxTokens} and the capacity. */
    public HandleLayout fixedHandle() {
        return handle(layer.spec().maxTokens(), capacity(), capacity());
    }
}
