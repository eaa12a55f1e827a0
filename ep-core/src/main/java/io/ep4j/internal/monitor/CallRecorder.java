package io.ep4j.internal.monitor;

import java.util.concurrent.atomic.AtomicLongArray;
import org.jspecify.annotations.Nullable;

/**
 * Records the calls of one call queue, one at a time, for metrics, JFR and NVTX. With no tool attached, a call costs a
 * few plain loads and stores.
 */
public final class CallRecorder {
    final Monitor monitor;
    final String queueName;

    // What is known of the call in progress.
    Operation operation = Operation.DISPATCH;
    String protocol = "";
    long tokens;
    long bytes;

    private final AtomicLongArray calls = new AtomicLongArray(Operation.values().length);
    private JfrEvents.@Nullable CallEvent event;

    CallRecorder(Monitor monitor, String queueName) {
        this.monitor = monitor;
        this.queueName = queueName;
    }

    /** Starts a call; {@link #end} must follow, on the same thread. */
    public void begin(Operation started) {
        operation = started;
        describe("", 0, 0);
        // Opaque order is enough: there is one writer, and readers only need to see the count eventually.
        calls.setOpaque(started.ordinal(), calls.getPlain(started.ordinal()) + 1);
        NvtxRanges.push(monitor.rank, started);
        if (Monitor.HAS_JFR && JfrEvents.isRecorderStarted()) {
            event = JfrEvents.begin();
        }
    }

    /** Records the protocol and size of the call in progress. */
    public void describe(String callProtocol, long callTokens, long callBytes) {
        protocol = callProtocol;
        tokens = callTokens;
        bytes = callBytes;
    }

    public void end() {
        if (event != null) {
            JfrEvents.end(event, this);
            event = null;
        }
        NvtxRanges.pop();
    }

    long calls(Operation counted) {
        return calls.getOpaque(counted.ordinal());
    }
}
