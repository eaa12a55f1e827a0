package io.ep4j.internal.abi;

/** The kind of call that a signal belongs to. */
public enum CallKind {
    THROUGHPUT_DISPATCH,
    THROUGHPUT_COMBINE,
    LOW_LATENCY_DISPATCH,
    LOW_LATENCY_COMBINE,
    COLLECTIVE,
    CHANNEL_CALL
}
