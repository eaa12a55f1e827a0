package io.ep4j;

/**
 * One-sided puts and signals between this rank's {@link ExpertGroup#window() channel window} and one peer's. They use
 * peer memory or the network, whichever connects the two ranks. Calls are ordered on the group's stream, and one thread
 * at a time may use a group's channels. Offsets and sizes are in bytes.
 */
@LibraryMade
public interface Channel {
    int peer();

    /**
     * Copies from this rank's channel window to the peer's. The peer may read the bytes once it has awaited a later
     * signal.
     */
    void put(long peerOffset, long localOffset, long bytes);

    /** Does {@link #put}, then {@link #signal}, as one operation. */
    void putWithSignal(long peerOffset, long localOffset, long bytes);

    /** Sends a signal, which lands after all of this channel's earlier puts. */
    void signal();

    /** Waits, in stream order, for the peer's next signal. */
    void await();

    /** Waits, in stream order, until the sources of all earlier puts may be overwritten. */
    void flush();
}
