package io.ep4j.internal.abi;

/** What a {@link MoveField move} writes. */
public enum MoveTarget {
    /** An address in the caller's output. A rejected call fills the output with one bits. */
    OUTPUT,
    /** An address in an output that is also the input. A rejected call leaves it unchanged. */
    IN_PLACE,
    /**
     * An address in some rank's first buffer. The move writes the same offset of this round's buffer. A rank may write
     * a range of a peer's buffer only if no other rank reads that range.
     */
    THIS_BUFFER,
    /**
     * An address in this rank's first buffer. The move writes the same offset of the next round's buffer. Every peer
     * has finished reading that buffer once it has announced this round.
     */
    NEXT_BUFFER
}
