package io.ep4j.internal.planner;

import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.topology.Finding;
import java.util.Comparator;
import java.util.Optional;
import java.util.function.Consumer;

/** Chooses a RoCE port's GID. */
public final class GidSelector {
    private static final Comparator<Gid> BEST_FIRST = Comparator.comparing(Gid::linkLocal)
            .thenComparing(gid -> gid.version() != 2)
            .thenComparing(Gid::overlay)
            .thenComparing(gid -> !gid.ipv4())
            .thenComparingInt(Gid::index);

    private GidSelector() {}

    /** Returns the pinned entry if it can work, and else the best; nothing for a port without a table. */
    public static Optional<Gid> choose(RdmaPort port, NicConfig rules, Consumer<Finding> findings) {
        Gid best = port.gids().stream().min(BEST_FIRST).orElse(null);
        if (best == null) {
            return Optional.empty();
        }
        if (best.linkLocal()) {
            findings.accept(Finding.warning(
                    port.name() + " has only link-local GIDs, which reach no other subnet",
                    "give its interface an IPv4 or IPv6 address"));
        } else if (best.version() != 2) {
            findings.accept(Finding.warning(
                    port.name() + " has no routable RoCE v2 GID, and v1 crosses no router", "enable RoCE v2 on it"));
        }
        int index = rules.pinnedGid(port);
        if (index < 0) {
            return Optional.of(best);
        }
        Gid pinned = port.gids().stream()
                .filter(gid -> gid.index() == index)
                .findFirst()
                .orElse(null);
        String fix = "the right one is index " + best + ": set network.gid-index to " + best.index()
                + ", or to -1 to have it found";
        String what = port.name() + " is pinned to GID index " + (pinned == null ? index : pinned);
        if (pinned == null || (pinned.linkLocal() && !best.linkLocal())) {
            findings.accept(
                    Finding.error(what + (pinned == null ? ", which is empty" : ", which is not routable"), fix));
            return Optional.of(best);
        }
        if (pinned.version() < best.version()) {
            findings.accept(Finding.warning(what + ", which crosses no router", fix));
        }
        return Optional.of(pinned);
    }
}
