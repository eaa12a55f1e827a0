package io.ep4j.internal.planner;

import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.topology.Finding;
import java.util.Collections;
import java.util.Comparator;
import java.util.Optional;
import java.util.function.Consumer;

/** Chooses the entry of a RoCE port's GID table that the port's traffic uses. */
public final class GidSelector {
    /** Prefers a routable address, then RoCE v2, then a real interface to an overlay, then IPv4, then a low index. */
    private static final Comparator<Gid> BEST_FIRST = Comparator.comparing(Gid::linkLocal)
            .thenComparing(gid -> gid.version() != 2)
            .thenComparing(Gid::overlay)
            .thenComparing(gid -> !gid.ipv4())
            .thenComparingInt(Gid::index);

    private GidSelector() {}

    /**
     * Returns the GID that the config pins if that GID can work, and otherwise the best GID. A port without a GID table
     * gets none.
     */
    public static Optional<Gid> choose(RdmaPort port, NicConfig config, Consumer<Finding> findings) {
        if (port.gids().isEmpty()) {
            return Optional.empty();
        }
        Gid best = Collections.min(port.gids(), BEST_FIRST);
        if (best.linkLocal()) {
            findings.accept(Finding.warning(
                    port.name() + " has only link-local GIDs, which reach no other subnet",
                    "give its interface an IPv4 or IPv6 address"));
        } else if (best.version() != 2) {
            findings.accept(Finding.warning(
                    port.name() + " has no routable RoCE v2 GID, and v1 crosses no router", "enable RoCE v2 on it"));
        }
        int index = config.pinnedGid(port);
        if (index < 0) {
            return Optional.of(best);
        }
        Gid pinned = port.gids().stream()
                .filter(gid -> gid.index() == index)
                .findFirst()
                .orElse(null);
        String fix = "the right one is index " + best + ": set network.gid-index to " + best.index()
                + ", or to -1 to have it found";
        String isPinned = port.name() + " is pinned to GID index " + (pinned == null ? index : pinned);
        if (pinned == null || (pinned.linkLocal() && !best.linkLocal())) {
            findings.accept(Finding.error(isPinned + ", which is " + (pinned == null ? "empty" : "not routable"), fix));
            return Optional.of(best);
        }
        if (pinned.version() < best.version()) {
            findings.accept(Finding.warning(isPinned + ", which crosses no router", fix));
        }
        return Optional.of(pinned);
    }
}
