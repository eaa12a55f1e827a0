package io.ep4j;

import java.util.List;

/**
 * Why a group ended, and which ranks caused it. The first rank that finds the cause tells the others, so all ranks
 * normally report the same fault.
 */
@LibraryMade
public interface Fault {
    /** What happened. Later releases may add kinds. */
    enum Kind {
        /** A rank's process ended without closing the group. */
        DIED,
        /** A rank closed or aborted the group before it had done its part of a call. */
        CLOSED,
        /** A rank's host accepts connections but its process does not answer: it is stopped, or paused for long. */
        FROZEN,
        /** A rank's process answers, but did not make the call in time. */
        STALLED,
        /** A rank's host cannot be reached: it is down, or the network is cut. */
        UNREACHABLE,
        /** Ranks answer over TCP, but the link that carries their rows has failed. */
        LINK,
        /** Ranks made different calls, or the same in different orders. */
        DIFFERENT_CALLS,
        /** A rank sent counts or positions that are out of range. */
        CORRUPT,
        /** A rank called {@link ExpertGroup#shrink()} on a group that had no fault. There is no culprit. */
        SHRINK,
        /** A rank's GPU gave an error after which CUDA does no more work in that rank's process. */
        DEVICE_FAILED
    }

    Kind kind();

    /**
     * Returns the kind of call that failed, such as {@code throughput dispatch}. This is the call that this rank was in
     * or, if it was in none, the call of the rank that found the fault. It is empty if neither rank was in a call.
     */
    String call();

    /**
     * Returns the call queue of the failed call: {@code lane 0}, {@code the collectives} or {@code the channels}. It is
     * empty if there is no such call.
     */
    String place();

    /**
     * Returns the failed call's number on its call queue. Numbers start at 1 and count graph replays. The number is 0
     * for a channel's call, and if there is no failed call.
     */
    long callNumber();

    /** Returns the ranks that caused the fault, ascending. This rank may be one of them. */
    List<Peer> culprits();

    /**
     * Returns the ranks that the call was waiting for, ascending. Those ranks may themselves have been waiting for a
     * culprit. They may also be unheard because the culprit is the gateway that relays their announcements.
     */
    List<Peer> unheard();

    /** What this rank knew of another rank when the group ended. */
    @LibraryMade
    interface Peer {
        int rank();

        /** Returns the name of the peer's host. */
        String host();

        /** Returns what connects the peer to this rank, such as {@code peer memory} or {@code tcp to 10.0.0.2}. */
        String link();

        /** Returns what the peer was last seen doing, for people to read. */
        String lastSeen();
    }
}
