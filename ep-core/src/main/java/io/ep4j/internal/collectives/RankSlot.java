package io.ep4j.internal.collectives;

import io.ep4j.ExpertTransfer;

/** One expert slot of one rank. */
record RankSlot(int rank, int slot) {
    static RankSlot sourceOf(ExpertTransfer transfer) {
        return new RankSlot(transfer.fromRank(), transfer.fromSlot());
    }

    static RankSlot targetOf(ExpertTransfer transfer) {
        return new RankSlot(transfer.toRank(), transfer.toSlot());
    }

    @Override
    public String toString() {
        return "slot " + slot + " of rank " + rank;
    }
}
