package io.ep4j.spi;

import com.typesafe.config.Config;

/**
 * A way for ranks to reach each other: a {@link PeerBackend} inside an island, or a {@link NetworkBackend} between
 * islands. Register either under this interface's name. Loading a backend touches no native code.
 */
public interface Backend {
    /** Returns the name that plans use. */
    String name();

    /** Says whether this backend can run in this process. It does not throw. */
    Availability probe();

    /** Says the same under a group's config, below {@code ep4j}. */
    default Availability probe(Config config) {
        return probe();
    }
}
