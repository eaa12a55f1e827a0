package io.ep4j.internal.group;

import io.ep4j.SetupException;
import io.ep4j.internal.preflight.RankContext;
import io.ep4j.spi.Backend;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.PeerBackend;
import java.util.ServiceLoader;

/** Finds the backends that a plan has chosen. Every rank calls each method, and all fail alike. */
final class BackendLoader {
    private BackendLoader() {}

    static PeerBackend peerBackend(RankContext context) {
        return load(context, PeerBackend.class, "nvlink");
    }

    static NetworkBackend networkBackend(RankContext context) {
        return load(context, NetworkBackend.class, context.plan().networkBackend());
    }

    private static <T extends Backend> T load(RankContext context, Class<T> kind, String wanted) {
        return context.rendezvous()
                .callOnAll(
                        "load the backend " + wanted,
                        () -> ServiceLoader.load(Backend.class, Backend.class.getClassLoader()).stream()
                                .map(ServiceLoader.Provider::get)
                                .filter(backend -> kind.isInstance(backend)
                                        && backend.name().equals(wanted))
                                .map(kind::cast)
                                .findFirst()
                                .orElseThrow(() -> new SetupException("no jar provides it; add io.ep4j:ep-backend-"
                                        + wanted + " to the class path")));
    }
}
