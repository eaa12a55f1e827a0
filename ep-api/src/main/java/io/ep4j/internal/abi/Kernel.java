package io.ep4j.internal.abi;

/** The kernels that a device can launch. */
public enum Kernel {
    /** Runs some or all phases of a dispatch. */
    DISPATCH,
    /** Runs some or all phases of a combine. */
    COMBINE,
    /** Like {@link #COMBINE}, for a combine that brings its own weights, or reads some outputs in the caller's tensor. */
    EXTENDED_COMBINE,
    /** Like {@link #EXTENDED_COMBINE}, plus any sum order, a second bias and weight gradients summed over ranks. */
    GENERAL_COMBINE,
    /** Runs some or all phases of an owned dispatch's count, or of one of its rounds. */
    OWNED_DISPATCH,
    /** Runs one phase that saves a batch in a handle, or prepares a combine from a handle. */
    HANDLE,
    /** One round of a collective. */
    COLLECTIVE_ROUND,
    /** A channel's put, signal or both. */
    CHANNEL_SEND,
    /** A channel's await or flush. */
    CHANNEL_WAIT
}
