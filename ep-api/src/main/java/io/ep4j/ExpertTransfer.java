package io.ep4j;

/**
 * One copy of an expert's weights, from an expert slot of the old placement to a slot of the new placement. Slots are
 * numbered from 0 on each rank, like a batch's local experts. {@link Collectives#moveExperts} carries out a list of
 * transfers.
 */
public record ExpertTransfer(int expert, int fromRank, int fromSlot, int toRank, int toSlot) {}
