package io.ep4j.internal.device.memory;

import io.ep4j.spi.Memory;
import java.nio.ByteBuffer;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicBoolean;

/** One rank's reference to a {@link SharedMapping}. */
public final class MappedMemory implements Memory {
    private final SharedMapping sharedMapping;
    private final long address;
    private final long bytes;
    private final AtomicBoolean closed = new AtomicBoolean();

    /** Takes over a reference to a region, which this rank's kernels find at {@code address}. */
    public MappedMemory(SharedMapping sharedMapping, long address, long bytes) {
        this.sharedMapping = sharedMapping;
        this.address = address;
        this.bytes = bytes;
    }

    @Override
    public long address() {
        return address;
    }

    @Override
    public long hostAddress() {
        return sharedMapping.isOnHost() ? sharedMapping.address() : 0;
    }

    @Override
    public long bytes() {
        return bytes;
    }

    @Override
    public ByteBuffer view(long offset, int length) {
        requireOpen();
        if (!sharedMapping.isOnHost()) {
            throw new IllegalStateException("the host cannot view memory on a GPU; copy it");
        }
        Objects.checkFromIndexSize(offset, length, bytes);
        return NativeHostAccess.bufferAt(sharedMapping.address() + offset, length);
    }

    @Override
    public byte[] export() {
        requireOpen();
        return sharedMapping.export(bytes).toBytes();
    }

    @Override
    public void close() {
        if (!closed.getAndSet(true)) {
            sharedMapping.release();
        }
    }

    private void requireOpen() {
        if (closed.get()) {
            throw new IllegalStateException("the memory is closed");
        }
    }
}
