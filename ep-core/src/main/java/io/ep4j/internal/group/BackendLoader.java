package io.ep4j.internal.group;

import io.ep4j.internal.preflight.RankContext;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.PeerBackend;

/** Returns the backends that the preflight has chosen. */
final class BackendLoader {
    private BackendLoader() {}

    static PeerBackend peerBackend(RankContext context) {
        return context.peerBackend();
    }

    static NetworkBackend networkBackend(RankContext context) {
        return context.networkBackend().orElseThrow();
    }
}
