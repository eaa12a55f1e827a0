package io.ep4j.internal.cli.paste;

import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.RdmaPort.LinkLayer;
import io.ep4j.internal.cluster.RdmaPort.PortState;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** What several tools say of one port. They may add to each other, but not contradict. */
final class PortBuilder {
    private final RdmaPort named;
    private final Map<Integer, Gid> gids = new TreeMap<>();
    private PortState portState = PortState.UNKNOWN;
    private LinkLayer linkLayer = LinkLayer.UNKNOWN;
    private int megabits;
    private boolean efa;

    PortBuilder(String device, int port) {
        named = RdmaPort.named(device, port);
        efa = named.driver().equals("efa");
    }

    void state(PasteLine pasteLine, PortState value) {
        portState = merge(pasteLine, "state", portState, PortState.UNKNOWN, value);
    }

    void layer(PasteLine pasteLine, LinkLayer value) {
        linkLayer = merge(pasteLine, "link layer", linkLayer, LinkLayer.UNKNOWN, value);
    }

    void megabits(PasteLine pasteLine, int value) {
        megabits = merge(pasteLine, "rate in Mb/s", megabits, 0, value);
    }

    void efa() {
        efa = true;
    }

    void gid(PasteLine pasteLine, Gid gid) {
        gids.put(gid.index(), merge(pasteLine, "GID", gids.getOrDefault(gid.index(), gid), gid, gid));
    }

    RdmaPort port() {
        LinkLayer kind =
                efa ? LinkLayer.EFA : linkLayer == LinkLayer.UNKNOWN && !gids.isEmpty() ? LinkLayer.ROCE : linkLayer;
        return new RdmaPort(
                named.device(),
                named.port(),
                efa ? "efa" : named.driver(),
                kind,
                portState,
                megabits,
                1,
                -1,
                named.access(),
                kind == LinkLayer.ROCE ? List.copyOf(gids.values()) : List.of());
    }

    private <T> T merge(PasteLine pasteLine, String what, T known, T unknown, T value) {
        if (!known.equals(unknown) && !known.equals(value)) {
            throw pasteLine.error(named.name() + "'s " + what + " is " + value + " here, but was " + known + " before");
        }
        return value;
    }
}
