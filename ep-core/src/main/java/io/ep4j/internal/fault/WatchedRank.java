package io.ep4j.internal.fault;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The rank that a {@link Watchdog} watches. Any thread may call these methods, also after the rank's memory is freed.
 */
public interface WatchedRank {
    Duration timeout();

    /** Returns the long waits that the kernels are in. It does not call the device. */
    List<Stall> stalls();

    /**
     * Returns how many calls each call queue has announced, or an empty list if unknown. It may wait for the device.
     */
    List<Long> callCounts();

    /** Returns the peers for which the network holds undelivered puts. */
    List<Integer> peersWithPendingPuts();

    /** Tells the network to drop its puts to a peer that has left the group or died. */
    void abandonPuts(int peer);

    /** Returns the links that the network has reported lost, as the cause for each peer. */
    Map<Integer, String> lostLinks();

    @Nullable
    LocalFailure localFailure();

    /** Returns whether the rank has finished its calls and is closing its network, or has closed it. */
    boolean isClosing();

    boolean hasEnded();

    /**
     * Returns why the group ended if the reason was this rank's own, such as an abort, and otherwise an empty string.
     */
    String localEndReason();

    /** Ends the group, unless it has ended already. */
    void end(FaultReport report);

    /** Ends the group for a reason of this rank's own, unless it has ended already. */
    void end(String message, @Nullable Throwable cause);
}
