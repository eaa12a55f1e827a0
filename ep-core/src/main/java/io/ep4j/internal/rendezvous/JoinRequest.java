package io.ep4j.internal.rendezvous;

import java.util.List;

/**
 * What a rank tells the hub after the handshake.
 *
 * @param members the job's ranks that form the group; empty for all
 * @param rank the rank in the job, which has {@code ranks}
 * @param process its host and process id, for messages
 */
record JoinRequest(
        String group, int generation, List<Integer> members, int rank, int ranks, String process, long timeoutMillis) {
    JoinRequest {
        members = List.copyOf(members);
        if (rank < 0 || rank >= ranks || ranks > 1 << 20 || timeoutMillis <= 0 || timeoutMillis > 1L << 40) {
            throw new IllegalArgumentException("rank " + rank + " of " + ranks + ", " + timeoutMillis + " ms");
        }
        if (!members.isEmpty() && !members.contains(rank)) {
            throw new IllegalArgumentException("rank " + rank + " is not in " + members);
        }
    }

    /** Returns what the ranks of one group, and no others, have in common. */
    String key() {
        return title() + (members.isEmpty() ? "" : " of ranks " + members);
    }

    String title() {
        return (generation == 0 ? "" : "generation " + generation + " of ") + "group '" + group + "'";
    }

    int groupRank() {
        return members.isEmpty() ? rank : members.indexOf(rank);
    }

    int groupRanks() {
        return members.isEmpty() ? ranks : members.size();
    }
}
