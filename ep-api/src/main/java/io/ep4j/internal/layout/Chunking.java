package io.ep4j.internal.layout;

import io.ep4j.internal.abi.KernelSizes;

/**
 * How one protocol cuts a rank's batch: into tiles, which are routed, and chunks of whole tiles, which are sent.
 *
 * @param tileTokens a power of two
 * @param chunkBytes the room for one chunk's records, and later for the rows that answer them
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

    int tiles(int tokens) {
        return (int) OffsetAllocator.divideUp(tokens, tileTokens);
    }

    /** Returns the room for all that one rank sends over one link. */
    public long areaBytes() {
        return chunks * chunkBytes;
    }
}
