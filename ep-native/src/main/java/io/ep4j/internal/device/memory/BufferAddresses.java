package io.ep4j.internal.device.memory;

import io.ep4j.internal.device.jni.Host;
import io.ep4j.internal.group.HostBuffers;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.bytedeco.javacpp.BytePointer;
import org.bytedeco.javacpp.Loader;
import org.bytedeco.javacpp.Pointer;

/** Goes between direct buffers and addresses. */
public final class BufferAddresses implements HostBuffers.Resolver {
    static {
        // Pointer's own native methods are in this library.
        Loader.load(Host.class);
    }

    @Override
    public long addressOf(ByteBuffer buffer) {
        return new Pointer(buffer).address();
    }

    static ByteBuffer bufferAt(long address, int length) {
        ByteBuffer buffer = length == 0 ? ByteBuffer.allocateDirect(0) : new Borrowed(address, length).asByteBuffer();
        return buffer.order(ByteOrder.LITTLE_ENDIAN);
    }

    /** A pointer that frees nothing. */
    private static final class Borrowed extends BytePointer {
        Borrowed(long start, int length) {
            address = start;
            limit = length;
            capacity = length;
        }
    }
}
