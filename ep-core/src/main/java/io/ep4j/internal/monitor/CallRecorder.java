package io.ep4j.internal.monitor;

import java.util.concurrent.atomic.AtomicLongArray;
import org.jspecify.annotations.Nullable;

/**
 * Follows the calls of one lane, or of the collectives or channels, one at a time. With no tool attached, a call
 * costs a few plain loads and stores.
 */
public final class CallRecorder {
    final Monitor monitor;
    final String place;

    // What is known of the call in progress.
    Operation operation = Operation.DISPATCH;
    String protocol = "";
    long tokens;
    long bytes;

    private final AtomicLongArray calls = new AtomicLongArray(Operation.values().length);
    private JfrEvents.@Nullable CallEvent event;

    CallRecorder(Monitor monitor, String place) {
        this.monitor = monitor;
        this.place = place;
    }

    /** Starts a call; {@link #end} must follow, on the same thread. */
    public void begin(Operation started) {
        operation = started;
        describe("", 0, 0);
        // Opaque: there is one writer, and readers need only see it some time.
        calls.setOpaque(started.ordinal(), calls.getPlain(started.ordinal()) + 1);
        NvtxRanges.push(monitor.rank, started);
        if (Monitor.HAS_JFR && JfrEvents.isPossible()) {
            event = JfrEvents.begin();
        }
    }

    /** Says what the call in progress carries. */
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
