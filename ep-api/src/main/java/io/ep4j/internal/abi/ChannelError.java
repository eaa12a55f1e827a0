package io.ep4j.internal.abi;

/** Why a call on a channel cannot be made or finished. Callers' kernels contain these numbers, so none may change. */
public enum ChannelError {
    /** The kernel was compiled for another layout of the {@link ChannelField channels}. */
    OTHER_LAYOUT,
    BAD_PEER,
    /** A put's source or destination leaves the window. */
    BAD_RANGE,
    /** A put from a rank to itself overwrites a part of its own source. */
    OVERLAP,
    /** The kernel's own deadline passed. */
    TIMEOUT,
    /** The host asked all waits to end. */
    ABORTED
}
