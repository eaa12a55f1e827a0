package io.ep4j.internal.monitor;

import java.util.ServiceLoader;
import org.jspecify.annotations.Nullable;

/** NVTX ranges and marks. A profiler names itself in the environment, so without one the JIT drops all of this. */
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
        /** Returns whether a tool listens. It is called once, and the other methods only after it has said yes. */
        boolean attach();

        void push(int rank, Operation operation);

        void pop();

        void mark(int rank, String message);
    }
}
