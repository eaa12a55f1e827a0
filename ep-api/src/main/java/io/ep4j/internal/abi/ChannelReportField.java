package io.ep4j.internal.abi;

/**
 * Why a call on a channel failed the group. In the channels' status, it takes the place of the {@link ErrorField error
 * report}. It is the same in every layout of the {@link ChannelField channels}.
 */
public enum ChannelReportField implements Field {
    /** A {@link ChannelError}. */
    CAUSE,
    /** The layout that the kernel was compiled for. */
    LAYOUT,
    PEER,
    PEER_OFFSET,
    LOCAL_OFFSET,
    BYTES
}
