package io.ep4j.internal.device.jni;

import io.ep4j.internal.config.Variables;
import io.ep4j.internal.monitor.NvtxRanges;
import io.ep4j.internal.monitor.Operation;
import java.util.Arrays;
import org.slf4j.LoggerFactory;

/**
 * Sends NVTX ranges to a profiler. As NVTX 3 specifies, the profiler names its injection library in an environment
 * variable.
 */
public final class NvtxProfiler implements NvtxRanges.Profiler {
    private static final String VARIABLE = "NVTX_INJECTION64_PATH";

    private long[] names = {};

    @Override
    public boolean attach() {
        String library = Variables.current().get(VARIABLE);
        if (library == null || library.isEmpty()) {
            return false;
        }
        try {
            HostNative.nvtxAttach(library);
        } catch (RuntimeException e) {
            LoggerFactory.getLogger(NvtxProfiler.class)
                    .warn("There will be no NVTX ranges: {}; correct or unset {}", e.getMessage(), VARIABLE);
            return false;
        }
        names = Arrays.stream(Operation.values())
                .mapToLong(operation -> HostNative.nvtxName(operation.label()))
                .toArray();
        return true;
    }

    @Override
    public void push(int rank, Operation operation) {
        HostNative.nvtxPush(names[operation.ordinal()], rank);
    }

    @Override
    public void pop() {
        HostNative.nvtxPop();
    }

    @Override
    public void mark(int rank, String message) {
        HostNative.nvtxMark(message, rank);
    }
}
