package io.ep4j.internal.monitor;

import java.util.ServiceLoader;
import org.jspecify.annotations.Nullable;

/**
 * NVTX ranges and marks. A profiler announces itself in an environment variable at start-up. Without a profiler the
 * check is constant, so the JIT removes these calls.
 */
public final class NvtxRanges {
    private static final @Nullable Profiler PROFILER = ServiceLoader.load(
                    Profiler.class, NvtxRanges.class.getClassLoader())
            .findFirst()
            .filter(Profiler::attach)
            .orElse(null);

    private NvtxRanges() {}

    static void push(int rank, Operation operation) {
        if (PROFILER != null) {
            PROFILER.push(rank, operation);
        }
    }

    static void pop() {
        if (PROFILER != null) {
            PROFILER.pop();
        }
    }

    static void mark(int rank, String message) {
        if (PROFILER != null) {
            PROFILER.mark(rank, message);
        }
    }

    /** The service that ep-native provides. */
    public interface Profiler {
        /**
         * Returns whether a profiler is attached. This is called once, and the other methods only if it returned true.
         */
        boolean attach();

        void push(int rank, Operation operation);

        void pop();

        void mark(int rank, String message);
    }
}
