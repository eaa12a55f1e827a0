package io.ep4j.internal.rendezvous;

import java.util.List;

/**
 * The first message that a rank sends to the {@link RendezvousServer}, after the handshake.
 *
 * @param members the ranks of the job that form the group; empty if all of them do
 * @param rank the sender's rank in the job
 * @param ranks the size of the job
 * @param process the sender's host name and process id, for error messages
 */
record JoinRequest(
        String group, int generation, List<Integer> members, int rank, int ranks, String process, long timeoutMillis) {
    private static final int MAX_RANKS = 1 << 20;

    /** About 35 years, which still fits a long as nanoseconds. */
    private static final long MAX_TIMEOUT_MILLIS = 1L << 40;

    JoinRequest {
        members = List.copyOf(members);
        if (rank < 0
                || rank >= ranks
                || ranks > MAX_RANKS
                || timeoutMillis <= 0
                || timeoutMillis > MAX_TIMEOUT_MILLIS) {
            throw new IllegalArgumentException("rank " + rank + " of " + ranks + ", " + timeoutMillis + " ms");
        }
        if (!members.isEmpty() && !members.contains(rank)) {
            throw new IllegalArgumentException("rank " + rank + " is not in " + members);
        }
    }

    /** Returns a text that is the same for all ranks of one group, and differs between groups. */
    String groupKey() {
        return groupTitle() + (members.isEmpty() ? "" : " of ranks " + members);
    }

    String groupTitle() {
        return (generation == 0 ? "" : "generation " + generation + " of ") + "group '" + group + "'";
    }

    int groupRank() {
        return members.isEmpty() ? rank : members.indexOf(rank);
    }

    int groupSize() {
        return members.isEmpty() ? ranks : members.size();
    }

    /** Returns the job's rank that is the group's rank 0. */
    int leader() {
        return members.isEmpty() ? 0 : members.get(0);
    }
}
