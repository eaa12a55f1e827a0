package io.ep4j.internal.fault;

import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** The rank that a {@link Watchdog} watches. Any thread may call these, also once the rank's memory has been freed. */
public interface WatchedRank {
    Duration timeout();

    /** Returns the waits that have lasted, without calling the device. */
    List<Stall> stalls();

    /** Returns how many calls each endpoint has announced, or nothing if it cannot tell. It may wait for the device. */
    List<Long> callCounts();

    /** Returns the ranks for which the network holds puts. */
    List<Integer> peersWithPendingPuts();

    @Nullable
    LocalFailure localFailure();

    boolean hasEnded();

    /** Returns why the group ended, if that was for a reason of this rank's own; else empty. */
    String localEndReason();

    /** Ends the group, unless it has ended already. */
    void end(FaultReport faultReport);
}
