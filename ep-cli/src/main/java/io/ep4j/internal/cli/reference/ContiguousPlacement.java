package io.ep4j.internal.cli.reference;

/** Experts in contiguous blocks, of which the first {@code experts % ranks} have one more. */
public record ContiguousPlacement(int experts, int ranks) {
    /** Returns a rank's first expert. */
    public int first(int rank) {
        return rank * (experts / ranks) + Math.min(rank, experts % ranks);
    }

    /** Returns how many experts a rank owns. */
    public int count(int rank) {
        return first(rank + 1) - first(rank);
    }

    /** Returns an expert's number on a rank, or -1 if that rank does not own it. */
    public int local(int rank, long expert) {
        return expert >= first(rank) && expert < first(rank + 1) ? (int) (expert - first(rank)) : -1;
    }

    public int owner(long expert) {
        int rank = 0;
        while (first(rank + 1) <= expert) {
            rank++;
        }
        return rank;
    }
}
