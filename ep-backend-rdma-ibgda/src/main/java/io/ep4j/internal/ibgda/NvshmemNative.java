package io.ep4j.internal.ibgda;

import org.bytedeco.javacpp.annotation.Cast;
import org.bytedeco.javacpp.annotation.Namespace;
import org.bytedeco.javacpp.annotation.Platform;
import org.bytedeco.javacpp.annotation.StdString;

/** The functions of nvshmem_native.hpp, once {@link Nvshmem#load} has run. They throw {@link RuntimeException}. */
@Platform(include = "nvshmem_native.hpp")
@Namespace("ep::ibgda")
final class NvshmemNative {
    static final int ID_BYTES = 128;

    private NvshmemNative() {}

    /** Loads the host library, and returns its version. */
    static native @StdString String load(@StdString String path);

    /** Returns whether anything in this process has started NVSHMEM. */
    static native @Cast("bool") boolean isStarted();

    static native int computeCapability(int ordinal);

    static native void setVariable(@StdString String name, @StdString String value);

    /** Opens the socket at which the ranks will meet, and writes the id that leads there. */
    static native void uniqueId(byte[] out);

    /** Collective. Makes the GPU's context this thread's, starts NVSHMEM, and loads the drain module. */
    static native void start(int ordinal, int rank, int ranks, byte[] id, byte[] module);

    /** Launches the kernel that writes, as an int, what NVSHMEM's device calls run on. */
    static native void inspect(long report, long stream);

    /** Collective. Returns a block of the symmetric heap, or 0. */
    static native long allocate(long bytes);

    /** Collective. */
    static native void release(long address);

    /** Returns where this process has a peer's copy of a heap address mapped, or 0. */
    static native long peerAddress(long address, int peer);

    /** Launches the drain; drain_arguments.h describes the arguments. */
    static native void drain(
            long outbox,
            int entries,
            long staging,
            long fault,
            long hostFault,
            long timeoutNanos,
            @Cast("bool") boolean complete,
            long stream);
}
