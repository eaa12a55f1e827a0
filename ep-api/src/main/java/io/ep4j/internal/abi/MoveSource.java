package io.ep4j.internal.abi;

/** What a {@link MoveField move} reads. The copies come first and the sums last, and kernels rely on that order. */
public enum MoveSource {
    /** An address in the caller's input. */
    CALLER,
    /** An address in some rank's first buffer. The move reads the same offset of this round's buffer. */
    BUFFER,
    /** An address in this rank's first buffer. The move reads the same offset of the previous round's buffer. */
    PREVIOUS_BUFFER,
    /** An offset in the collectives windows of the island, whose buffers are summed. */
    ISLAND_SUM,
    /** An offset in the channel windows of the island, which are summed. */
    CHANNEL_WINDOW_SUM,
    /** An offset in the staging, from which one segment for each island is summed. */
    GATEWAY_SUM
}
