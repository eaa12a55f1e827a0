package io.ep4j.internal.cli.paste;

import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.RdmaPort.LinkLayer;
import io.ep4j.internal.cluster.RdmaPort.PortState;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * Collects what several tools say about one RDMA port. The tools may add to each other, but may not contradict each
 * other.
 */
final class PortBuilder {
    private final RdmaPort named;
    private final Map<Integer, Gid> gids = new TreeMap<>();
    private PortState state = PortState.UNKNOWN;
    private LinkLayer layer = LinkLayer.UNKNOWN;
    private int megabits;

    /** Whether the port belongs to an AWS Elastic Fabric Adapter. */
    boolean efa;

    PortBuilder(String device, int port) {
        named = RdmaPort.named(device, port);
        efa = named.driver().equals("efa");
    }

    void state(PasteLine line, PortState value) {
        state = merge(line, "state", state, PortState.UNKNOWN, value);
    }

    void layer(PasteLine line, LinkLayer value) {
        layer = merge(line, "link layer", layer, LinkLayer.UNKNOWN, value);
    }

    void megabits(PasteLine line, int value) {
        megabits = merge(line, "rate in Mb/s", megabits, 0, value);
    }

    void gid(PasteLine line, Gid gid) {
        gids.put(gid.index(), merge(line, "GID", gids.getOrDefault(gid.index(), gid), gid, gid));
    }

    RdmaPort port() {
        // Only RoCE ports have GIDs with an interface.
        LinkLayer kind = efa ? LinkLayer.EFA : layer == LinkLayer.UNKNOWN && !gids.isEmpty() ? LinkLayer.ROCE : layer;
        String driver = efa ? "efa" : named.driver();
        List<Gid> table = kind == LinkLayer.ROCE ? List.copyOf(gids.values()) : List.of();
        return new RdmaPort(named.device(), named.port(), driver, kind, state, megabits, 1, -1, named.access(), table);
    }

    private <T> T merge(PasteLine line, String what, T known, T unknown, T value) {
        if (!known.equals(unknown) && !known.equals(value)) {
            throw line.error(named.name() + "'s " + what + " is " + value + " here, but was " + known + " before");
        }
        return value;
    }
}
