package io.ep4j.spi;

import java.util.List;

/** Lets the ranks of an island load and store each other's memory. */
public interface PeerBackend extends Backend {
    /**
     * Maps one range of each rank of this rank's island. Every rank of the group calls it, and all fail alike.
     *
     * @return the island's ranges in its order, this rank's included; the caller closes each
     */
    List<Memory> map(Rendezvous rendezvous, List<Integer> island, Device device, Memory mine);
}
