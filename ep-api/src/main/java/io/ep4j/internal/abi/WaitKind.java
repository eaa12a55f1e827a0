package io.ep4j.internal.abi;

/** What a kernel is waiting for. */
public enum WaitKind {
    /** A peer's announcement of the call. */
    ANNOUNCEMENT,
    /** A peer's rows, records or partial sums. */
    ROWS,
    /** A signal on a channel. */
    SIGNAL,
    /** The network, to finish puts in this rank's outbox. */
    OUTBOX
}
