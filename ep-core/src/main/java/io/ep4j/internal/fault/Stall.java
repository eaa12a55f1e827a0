package io.ep4j.internal.fault;

import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.WaitKind;
import java.util.List;
import java.util.Locale;

/**
 * A wait that a kernel has been in for a while, or in which it gave up.
 *
 * @param queueIndex its place's number among the lanes, the collectives and the channels
 * @param queueName that place's name, as in "lane 0"
 * @param callNumber the call's number there; 0 for a channel's
 * @param peers the other ranks that it is known to wait for; a CPU finds them one at a time
 */
public record Stall(
        int queueIndex,
        String queueName,
        long callNumber,
        CallKind call,
        WaitKind awaited,
        List<Integer> peers,
        long millis) {
    public Stall {
        peers = List.copyOf(peers);
        if (queueIndex < 0 || callNumber < 0 || millis < 0) {
            throw new IllegalArgumentException(
                    "call " + callNumber + " of endpoint " + queueIndex + ", " + millis + " ms");
        }
    }

    /** Returns a kind of call in words. */
    static String name(CallKind call) {
        return call.name().toLowerCase(Locale.ROOT).replace("low_", "low-").replace('_', ' ');
    }

    /** Returns, for example, {@code call 7 on lane 0, a throughput combine}. */
    String describe() {
        return isNumbered() ? "call " + callNumber + " on " + queueName + ", a " + name(call) : "a call on a channel";
    }

    boolean isNumbered() {
        return call != CallKind.CHANNEL_CALL;
    }

    /** Returns whether this is an earlier reading of the same wait. */
    boolean continuesAs(Stall later) {
        return queueIndex == later.queueIndex
                && callNumber == later.callNumber
                && awaited == later.awaited
                // A GPU's blocks each count from their own start.
                && millis / 2 <= later.millis
                && later.peers.containsAll(peers);
    }
}
