package io.ep4j.internal.capi;

import java.nio.ByteBuffer;

/** What libep4j.so does for the Java side. natives.cpp implements and registers these methods. */
final class Natives {
    private Natives() {}

    /** Returns a copy of the caller's memory. */
    static native byte[] read(long address, int bytes);

    /** Returns the caller's text, without the zero that ends it. */
    static native byte[] readText(long address);

    static native void write(long address, byte[] bytes);

    /** Copies text or an array that the call of this frame returns into native memory, and returns its address. */
    static native long keep(ByteBuffer frame, byte[] bytes);

    /**
     * Sets this thread's last error.
     *
     * @param texts the message, the fault's kind and the details' names, each ended by a zero
     */
    static native void setError(byte[] texts, long[] details, int[] culprits);

    /** Runs the caller's all-gather, and returns its status. */
    static native int allGather(long function, long context, byte[] mine, byte[] all, double timeoutSeconds);
}
