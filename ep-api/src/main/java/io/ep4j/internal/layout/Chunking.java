package io.ep4j.internal.layout;

import io.ep4j.internal.abi.KernelSizes;

/**
 * How one protocol divides a rank's batch. A tile is the tokens that one block routes at a time. A chunk is the whole
 * tiles that travel in one put.
 *
 * @param tileTokens a power of two
 * @param chunkBytes the room for one chunk's records, and later for the partial sums that return for them
 */
public record Chunking(int maxTokens, int tileTokens, int chunkTokens, int chunks, long chunkBytes) {
    static Chunking of(int maxTokens, int wantedChunkTokens, int topK, long bytesPerToken) {
        int wanted = Math.max(1, Math.min(wantedChunkTokens, maxTokens));
        int largest = Math.min(KernelSizes.MAX_TILE_TOKENS, KernelSizes.MAX_TILE_CHOICES / Math.max(1, topK));
        int tile = Integer.highestOneBit(wanted == maxTokens ? largest : Math.min(wanted, largest));
        int chunk = (int) OffsetAllocator.roundUp(wanted, tile);
        long chunkBytes = OffsetAllocator.roundUp(Math.min(chunk, maxTokens) * bytesPerToken, 128);
        return new Chunking(maxTokens, tile, chunk, (int) OffsetAllocator.divideUp(maxTokens, chunk), chunkBytes);
    }

    /** Returns how many chunks hold this many tokens. */
    public int chunksFor(int tokens) {
        return (int) OffsetAllocator.divideUp(tokens, chunkTokens);
    }

    int tiles(int tokens) {
        return (int) OffsetAllocator.divideUp(tokens, tileTokens);
    }

    /** Returns the room for all the chunks that one rank sends over one link. */
    public long areaBytes() {
        return chunks * chunkBytes;
    }
}
