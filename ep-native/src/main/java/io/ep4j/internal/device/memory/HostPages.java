package io.ep4j.internal.device.memory;

import io.ep4j.internal.device.jni.HostNative;
import io.ep4j.internal.discovery.HostScanner;
import io.ep4j.internal.text.Format;
import java.nio.file.Path;

/**
 * Takes the RAM behind new host memory at once. Pages that came as rows landed in them would turn a shortage into a bus
 * error or a kill in mid-call.
 */
public final class HostPages {
    /** Other ranks take theirs at the same time, so what is free is read again after each such step. */
    private static final long STEP_BYTES = 32 << 20;

    private static final HostScanner HOST = new HostScanner(Path.of("/"));

    private HostPages() {}

    public static long freeBytes() {
        return HOST.freeBytes();
    }

    /** Throws unless so much is free, beside what the same allocation has taken already. */
    static void requireFree(long bytes, long taken) {
        long free = freeBytes() + taken;
        if (bytes > free) {
            throw new IllegalStateException("only " + Format.bytes(free) + " is free");
        }
    }

    /** Takes the pages of a mapping that has passed {@link #requireFree}. */
    static void commit(int descriptor, long address, long bytes) {
        for (long taken = 0; taken < bytes; taken += STEP_BYTES) {
            if (taken > 0) {
                requireFree(bytes, taken);
            }
            HostNative.commit(descriptor, address, taken, Math.min(STEP_BYTES, bytes - taken));
        }
    }
}
