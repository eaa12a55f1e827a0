package io.ep4j.internal.cli.reference;

/**
 * Gives each rank a contiguous range of experts. The first {@code experts % ranks} ranks get one expert more than the
 * rest.
 */
public record ContiguousPlacement(int experts, int ranks) {
    /** Returns a rank's first expert. */
    public int first(int rank) {
        return rank * (experts / ranks) + Math.min(rank, experts % ranks);
    }

    /** Returns how many experts a rank owns. */
    public int count(int rank) {
        return first(rank + 1) - first(rank);
    }

    /** Returns an expert's local id on a rank, or -1 if that rank does not own the expert. */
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
