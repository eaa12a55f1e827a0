package io.ep4j.internal.abi;

/** The kernels that protocols are made of. */
public enum Kernel {
    /** Some steps of a dispatch, or all of them. */
    DISPATCH,
    /** Some steps of a combine, or all of them. */
    COMBINE,
    /** One round of a collective. */
    COLLECTIVE_ROUND,
    /** A channel's put, signal or both. */
    CHANNEL_SEND,
    /** A channel's await or flush. */
    CHANNEL_WAIT
}
