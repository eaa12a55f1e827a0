package io.ep4j.internal.ibgda;

import io.ep4j.spi.Memory;
import java.nio.ByteBuffer;

/**
 * A view of the buffer in NVSHMEM's symmetric heap. {@link Nvshmem} owns the buffer, so closing the view does nothing.
 */
record SymmetricMemory(long address, long bytes) implements Memory {
    @Override
    public long hostAddress() {
        return 0;
    }

    @Override
    public ByteBuffer view(long offset, int length) {
        throw new IllegalStateException("the symmetric heap is on the GPU");
    }

    @Override
    public byte[] export() {
        throw new IllegalStateException("NVSHMEM maps its heap itself; ask the network for a peer's staging");
    }

    @Override
    public void close() {}
}
