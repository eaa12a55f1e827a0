package io.ep4j.internal.collectives;

/** A range of bytes that is split into one consecutive part for each rank. One instance is reused from call to call. */
final class RankParts {
    private final long[] starts;
    private long longest;

    RankParts(int ranks) {
        starts = new long[ranks + 1];
    }

    /** Sets the size of a rank's part. Parts must be set in rank order, starting from rank 0. */
    void set(int rank, long bytes) {
        starts[rank + 1] = starts[rank] + bytes;
        longest = rank == 0 ? bytes : Math.max(longest, bytes);
    }

    /** Splits {@code total} bytes into parts of {@code each} bytes. The last parts may be shorter, or empty. */
    void split(long total, long each) {
        for (int rank = 0; rank < starts.length - 1; rank++) {
            set(rank, Math.min(each, total - starts[rank]));
        }
    }

    long start(int rank) {
        return starts[rank];
    }

    long longest() {
        return longest;
    }

    /**
     * Returns how many bytes of a rank's part are left after the first {@code done}, but no more than {@code limit}.
     */
    long length(int rank, long done, long limit) {
        return Math.max(0, Math.min(limit, starts[rank + 1] - starts[rank] - done));
    }
}
