package io.ep4j.internal.abi;

/** What a kernel was waiting for. */
public enum WaitKind {
    ANNOUNCEMENT,
    ROWS,
    SIGNAL,
    OUTBOX
}
