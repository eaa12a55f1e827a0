package io.ep4j.internal.abi;

/**
 * A rank's channels, in the memory of its device. This is {@code ep4j_channels} of the header {@code ep4j_device.cuh},
 * which callers compile into their own kernels. A released layout may therefore only gain members at its end. The
 * members up to {@link #REPORTED} are the same in every layout.
 */
public enum ChannelField implements Field {
    RANK,
    RANKS,
    /** The caller's bytes of this rank's channel window. */
    WINDOW,
    WINDOW_BYTES,
    /** The {@link #LAYOUT_VERSION}. */
    LAYOUT,
    /** Set once, by the first call that finds that the group has failed. */
    FAILED,
    /** The host memory for that call's {@link ChannelReportField report}. */
    REPORT,
    /** The status's word {@link StatusField#FAILED}. */
    REPORTED,
    /** The table of {@link ChannelPeerField peers}. */
    PEERS,
    /** When a call last read the abort flag. */
    ABORT_READ_AT,
    /** This member and the next three point into the status. */
    ABORT,
    TIMEOUT_NANOS,
    WAITED_NANOS,
    WAIT_MARKS,
    PUTS_POSTED,
    /** The outbox's count of retired puts, as last read. */
    PUTS_KNOWN_RETIRED,
    /** The outbox's count of retired puts. This member and those after it are 0 in a group of one island. */
    PUTS_RETIRED,
    /** The outbox's first entry. */
    OUTBOX,
    OUTBOX_ENTRIES,
    ENTRY_BYTES,
    /** The offset of {@link #WINDOW} in any rank's staging. */
    WINDOW_IN_STAGING,
    /** The offset, in any rank's staging, of the count of this rank's signals to that rank. */
    SIGNALS_IN_STAGING;

    /** Raise this if a member of any struct in {@code ep4j_device.cuh} moves or changes its meaning. */
    public static final int LAYOUT_VERSION = 1;
}
