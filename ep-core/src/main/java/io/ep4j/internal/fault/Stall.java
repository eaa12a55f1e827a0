package io.ep4j.internal.fault;

import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.WaitKind;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Optional;

/**
 * A wait that a kernel has been in for a while, or in which the kernel gave up.
 *
 * @param queueIndex the index of the call queue, counting the lanes, then the collectives, then the channels
 * @param queueName the call queue's name, such as "lane 0"
 * @param callNumber the call's number on that queue, or 0 for a call on a channel
 * @param unheard the ranks whose part of the call the kernel is known to lack. A CPU kernel finds them one at a time.
 * @param peers the ranks that must deliver those parts. They are the unheard ranks, except that a gateway takes the
 *     place of the ranks whose announcements it relays.
 */
public record Stall(
        int queueIndex,
        String queueName,
        long callNumber,
        CallKind call,
        WaitKind awaited,
        List<Integer> unheard,
        List<Integer> peers,
        long millis) {
    public Stall {
        unheard = List.copyOf(unheard);
        peers = List.copyOf(peers);
        if (queueIndex < 0 || callNumber < 0 || millis < 0) {
            throw new IllegalArgumentException(
                    "call " + callNumber + " of queue " + queueIndex + ", " + millis + " ms");
        }
    }

    static Optional<Stall> longest(List<Stall> stalls) {
        return stalls.stream().max(Comparator.comparingLong(Stall::millis));
    }

    /** Returns a kind of call in words, such as {@code low-latency dispatch}. */
    static String name(CallKind call) {
        return call.name().toLowerCase(Locale.ROOT).replace("low_", "low-").replace('_', ' ');
    }

    /** Names the call, as in {@code throughput combine #7 on lane 0} or {@code collective #36}. */
    String describe() {
        String queue = call == CallKind.COLLECTIVE ? "" : " on " + queueName;
        return isNumbered() ? name(call) + " #" + callNumber + queue : "a call on a channel";
    }

    boolean isNumbered() {
        return call != CallKind.CHANNEL_CALL;
    }

    /** Returns whether {@code later} is a later reading of the same wait. */
    boolean continuesAs(Stall later) {
        return queueIndex == later.queueIndex
                && callNumber == later.callNumber
                && awaited == later.awaited
                // Each block of a GPU kernel measures from its own start, so a later reading can be somewhat shorter.
                && millis / 2 <= later.millis
                && later.unheard.containsAll(unheard);
    }
}
