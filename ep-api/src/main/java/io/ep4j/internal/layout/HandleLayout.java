package io.ep4j.internal.layout;

import io.ep4j.internal.abi.KernelSizes;

/**
 * A handle's memory. It has the same tables for each round of its batch, and then a summary of the whole batch. A
 * borrowed batch has one round. {@link io.ep4j.internal.abi.HandleField} describes the tables.
 */
public final class HandleLayout {
    public final int rounds;

    /** The most tokens that a rank has in one round. */
    public final int roundTokens;

    /** The most rows that this rank receives in one round of an owned batch; 0 for a borrowed batch. */
    public final long roundRows;

    /** The offsets below are from the start of a round, where the routing is. */
    public final RoutingLayout routing;

    public final ReceiveLayout receive;
    public final long receiveAt;
    public final long rowListsAt;
    public final long savedRowsAt;
    public final long rowsDeliveredAt;
    public final long roundBytes;

    /** The offset of the summary from the start of the handle. */
    public final long summaryAt;

    public final long bytes;

    HandleLayout(
            Capacity capacity,
            RoutingLayout routing,
            ReceiveLayout receive,
            int rounds,
            int roundTokens,
            long roundRows,
            long rowLists) {
        this.routing = routing;
        this.receive = receive;
        this.rounds = rounds;
        this.roundTokens = roundTokens;
        this.roundRows = roundRows;
        int localExperts = capacity.localExperts(0);
        OffsetAllocator round = new OffsetAllocator();
        round.reserve(routing.bytes);
        receiveAt = round.reserve(receive.bytes);
        rowListsAt = round.reserve(rowLists, capacity.spec().topK(), KernelSizes.ROW_LIST_ENTRY_BYTES);
        savedRowsAt = round.reserve(roundRows, KernelSizes.SAVED_ROW_BYTES);
        rowsDeliveredAt = round.reserve(capacity.ranks(), localExperts, Integer.BYTES);
        roundBytes = round.size();
        summaryAt = Math.multiplyExact(roundBytes, rounds);
        bytes = summaryAt + (1 + 3L * localExperts) * Integer.BYTES;
    }
}
