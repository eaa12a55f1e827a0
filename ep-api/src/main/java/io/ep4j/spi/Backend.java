package io.ep4j.spi;

import com.typesafe.config.Config;

/**
 * A way for ranks to reach each other: a {@link PeerBackend} inside an island, or a {@link NetworkBackend} between
 * islands. A jar registers either kind as a service under this interface's name. Loading a backend must not load native
 * code.
 */
public interface Backend extends LinkProvider {
    /**
     * Returns the value of the config key {@code peer.backend} or {@code network.backend} that selects this backend.
     */
    @Override
    String name();

    /** Returns whether this backend can run in this process. It does not throw. */
    Availability probe();

    /**
     * Returns whether this backend can run in this process with a group's config. It does not throw.
     *
     * @param config the group's config, below {@code ep4j}
     */
    default Availability probe(Config config) {
        return probe();
    }
}
