package io.ep4j.spi;

import java.util.List;

/**
 * Lets the ranks of an island load from and store to each other's memory. The config key {@code peer.backend} names the
 * backend to use, and its default, {@code auto}, chooses by {@link #autoPriority()}.
 */
public interface PeerBackend extends Backend {
    /**
     * Maps one memory range from each rank of this rank's island. Every rank of the group calls this method, and if it
     * fails on one rank it must fail on all.
     *
     * @param mine the range that this rank contributes
     * @return the ranges in the order of {@code island}, including this rank's own; the caller closes each
     */
    List<Memory> map(Rendezvous rendezvous, List<Integer> island, Device device, Memory mine);
}
