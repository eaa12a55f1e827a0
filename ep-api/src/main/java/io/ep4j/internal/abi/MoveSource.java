package io.ep4j.internal.abi;

/** What a {@link MoveField move} reads. A reduction is a sum, a minimum or a maximum, as the round says. */
public enum MoveSource {
    /** A 64-bit value, which the move writes to every word of its target. */
    CONSTANT,
    /** An address in the caller's input. */
    CALLER,
    /** An address in some rank's first buffer. The move reads the same offset of this round's buffer. */
    BUFFER,
    /** An address in this rank's first buffer. The move reads the same offset of the previous round's buffer. */
    PREVIOUS_BUFFER,
    /** An offset in the collectives windows of the island, whose buffers are reduced. */
    ISLAND_REDUCTION,
    /** An offset in the channel windows of the island, which are reduced. */
    CHANNEL_WINDOW_REDUCTION,
    /** An offset in the staging, from which one segment for each island is reduced. */
    GATEWAY_REDUCTION
}
