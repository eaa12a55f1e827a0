package io.ep4j.internal.abi;

/** The kind of call that a signal belongs to. */
public enum CallKind {
    THROUGHPUT_DISPATCH,
    THROUGHPUT_COMBINE,
    LOW_LATENCY_DISPATCH,
    LOW_LATENCY_COMBINE,
    OWNED_DISPATCH,
    /** The announcement that starts each round of a combine from a handle. */
    HANDLE_COMBINE,
    COLLECTIVE,
    CHANNEL_CALL
}
