package io.ep4j.internal.layout;

import io.ep4j.DataType;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.internal.abi.ErrorField;
import io.ep4j.internal.abi.KernelSizes;

/** A lane's window: what the ranks of an island store into and load from. */
public final class WindowLayout {
    public final OffsetAllocator allocator = new OffsetAllocator();
    public final int signalsPerRank;
    public final long announcementsAt;
    public final long announcementBytes;

    /** The size of the signals and mail, with which the staging starts too. */
    final long headerBytes;

    public final long inboxAt;
    public final long inboxStride;
    public final long sourceRanksAt;
    public final long sourceTokensAt;
    public final long tokenIdsAt;
    public final long rowExpertsAt;
    public final long weightsAt;
    public final long gradientsAt;
    public final long rowListsAt;
    public final long rowsAt;
    public final long scalesAt;
    public final long outputsAt;
    public final long bytes;

    WindowLayout(Capacity capacity, Islands islands, Chunking throughput, Chunking decode) {
        GroupSpec spec = capacity.spec();
        int ranks = islands.ranks();
        long rows = capacity.maxRows();
        long tokenSlots = capacity.rows(Layout.TOKEN) * spec.topK();

        signalsPerRank = KernelSizes.FIXED_SIGNALS + throughput.chunks();
        allocator.reserve(2, signalsPerRank, ranks, Long.BYTES);
        announcementBytes = OffsetAllocator.roundUp(
                ErrorField.REPORT_BYTES + (long) (capacity.expertSlots().total() + ranks) * Integer.BYTES, 128);
        announcementsAt = allocator.reserve(2, ranks, announcementBytes);
        headerBytes = allocator.size();

        inboxStride = Math.multiplyExact(islands.maxIslandRanks(), decode.areaBytes());
        inboxAt = allocator.reserve(2, inboxStride);

        sourceRanksAt = allocator.reserve(rows, Integer.BYTES);
        sourceTokensAt = allocator.reserve(rows, Integer.BYTES);
        tokenIdsAt = allocator.reserve(tokenSlots, Integer.BYTES);
        rowExpertsAt = allocator.reserve(capacity.maxRows(Layout.EXPERT), Integer.BYTES);
        weightsAt = allocator.reserve(Math.max(rows, tokenSlots), Float.BYTES);
        gradientsAt = allocator.reserve(Math.max(rows, tokenSlots), Float.BYTES);
        rowListsAt = allocator.reserve(capacity.maxRowLists(), spec.topK(), KernelSizes.ROW_LIST_ENTRY_BYTES);

        rowsAt = allocator.reserve(rows, capacity.widestPitch());
        // A column of column-major scales is padded to 16 bytes, in each expert's slab.
        long scaleRows = rows + 3L * capacity.localExperts(0);
        int scales = spec.rowTypes().contains(DataType.FP8_E4M3) ? capacity.scalesPerRow(DataType.FP8_E4M3) : 0;
        scalesAt = allocator.reserve(scaleRows, scales, Float.BYTES);
        outputsAt = allocator.reserve(rows, capacity.outputPitch());
        bytes = allocator.size();
    }
}
