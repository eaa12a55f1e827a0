package io.ep4j.internal.dispatch;

import static io.ep4j.internal.layout.OffsetAllocator.divideUp;

import com.google.common.primitives.Longs;
import io.ep4j.internal.abi.CallField;
import io.ep4j.internal.abi.KernelSizes;
import io.ep4j.internal.abi.Struct;

/**
 * Divides the work of a call that overlaps two phases. A warp moves one piece of a row at a time, and every piece costs
 * a look-up and a fence. So pieces are as long as the cache allows. Ranks may differ in all of this.
 *
 * @param blockElements how many elements a block may work on at once
 * @param maxRows the most tokens of all ranks together
 */
record OverlapPieces(int blockElements, int maxRows) {
    /** Kernels divide a row only at multiples of this many elements, which share a word of packed scales. */
    private static final int UNIT_ELEMENTS = 4 * KernelSizes.SCALE_BLOCK;

    /** Rather than move pieces of fewer units than this, a block leaves some of its warps idle. */
    private static final int MIN_PIECE_UNITS = 7;

    private static final int BLOCK_WARPS = 32;

    /** Writes the division for a call whose tokens and hidden size have been set. */
    void writeTo(Struct<CallField> call, int blocks) {
        long units = divideUp(call.get(CallField.HIDDEN), UNIT_ELEMENTS);
        long blockUnits = blockElements / UNIT_ELEMENTS;
        long forCache = divideUp(units, Math.max(MIN_PIECE_UNITS, blockUnits / BLOCK_WARPS));
        long forEveryWarp = (long) blocks * BLOCK_WARPS / Math.max(1, call.get(CallField.TOKENS));
        // The kernels number the pieces in 32 bits.
        long pieceUnits = divideUp(units, Math.min(Math.max(forCache, forEveryWarp), Integer.MAX_VALUE / maxRows));
        call.set(CallField.OVERLAP_PIECES, divideUp(units, pieceUnits));
        call.set(CallField.OVERLAP_PIECE_ELEMENTS, pieceUnits * UNIT_ELEMENTS);
        call.set(CallField.OVERLAP_WARPS, Longs.constrainToRange(blockUnits / pieceUnits, 1, BLOCK_WARPS));
    }
}
