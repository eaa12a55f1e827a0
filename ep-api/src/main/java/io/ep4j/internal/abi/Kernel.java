package io.ep4j.internal.abi;

/** The kernels that a device can launch. */
public enum Kernel {
    /** Runs some or all phases of a dispatch. */
    DISPATCH,
    /** Runs some or all phases of a combine. */
    COMBINE,
    /** One round of a collective. */
    COLLECTIVE_ROUND,
    /** A channel's put, signal or both. */
    CHANNEL_SEND,
    /** A channel's await or flush. */
    CHANNEL_WAIT
}
