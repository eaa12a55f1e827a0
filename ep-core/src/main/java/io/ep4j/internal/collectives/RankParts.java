package io.ep4j.internal.collectives;

/** A range of bytes, cut into one part for each rank. It is reused from call to call. */
final class RankParts {
    private final long[] starts;
    private long longest;

    RankParts(int ranks) {
        starts = new long[ranks + 1];
    }

    /** Sets a rank's part, which follows the last; rank 0's starts afresh. */
    void set(int rank, long bytes) {
        starts[rank + 1] = starts[rank] + bytes;
        longest = rank == 0 ? bytes : Math.max(longest, bytes);
    }

    /** Cuts so many bytes into parts of {@code each}, the last ones shorter or empty. */
    void cut(long total, long each) {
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

    /** Returns how much of a rank's part lies in the {@code most} bytes from {@code done} on. */
    long length(int rank, long done, long most) {
        return Math.max(0, Math.min(most, starts[rank + 1] - starts[rank] - done));
    }
}
