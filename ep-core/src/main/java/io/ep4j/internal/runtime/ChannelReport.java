package io.ep4j.internal.runtime;

import io.ep4j.internal.abi.ChannelError;
import io.ep4j.internal.abi.ChannelField;
import io.ep4j.internal.abi.ChannelReportField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.fault.LocalFailure;
import io.ep4j.internal.layout.ChannelLayout;
import org.jspecify.annotations.Nullable;

/** Puts a bad call on a channel into words, whether the host or a caller's kernel has made the call. */
public final class ChannelReport {
    private ChannelReport() {}

    public static String badPeer(long peer, int ranks) {
        return "there is no channel to rank " + peer + "; ranks run from 0 to " + (ranks - 1);
    }

    /** Describes a put whose ranges overlap, or else leave the window. */
    public static String badPut(
            long peer, long peerOffset, long localOffset, long bytes, boolean overlaps, long windowBytes) {
        return "a put of " + bytes + " bytes from offset " + localOffset + " to offset " + peerOffset + " on rank "
                + peer
                + (overlaps
                        ? " overlaps itself; keep the two ranges apart"
                        : " leaves the window of " + windowBytes
                                + " bytes; keep within the window, or raise the spec's channelBytes");
    }

    /** Returns the failure that a kernel has reported, or null if the host had ended the group before. */
    static @Nullable LocalFailure failure(Struct<ChannelReportField> report, int rank, ChannelLayout layout) {
        ChannelError cause = ChannelError.values()[(int) report.get(ChannelReportField.CAUSE)];
        long peer = report.get(ChannelReportField.PEER);
        String prefix = "rank " + rank + ": in a kernel of the caller's, ";
        return switch (cause) {
            case ABORTED -> null;
            case TIMEOUT -> new LocalFailure.TimedOut();
            case OTHER_LAYOUT ->
                new LocalFailure.BadCall(prefix + "ep4j_device.cuh has layout " + report.get(ChannelReportField.LAYOUT)
                        + ", but this library has layout " + ChannelField.LAYOUT_VERSION
                        + "; compile the kernel with the header that came with this library");
            case BAD_PEER -> new LocalFailure.BadCall(prefix + badPeer(peer, layout.ranks()));
            case BAD_RANGE, OVERLAP ->
                new LocalFailure.BadCall(prefix
                        + badPut(
                                peer,
                                report.get(ChannelReportField.PEER_OFFSET),
                                report.get(ChannelReportField.LOCAL_OFFSET),
                                report.get(ChannelReportField.BYTES),
                                cause == ChannelError.OVERLAP,
                                layout.dataBytes()));
        };
    }
}
