package io.ep4j.internal.cli.paste;

import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.RdmaPort.Layer;
import io.ep4j.internal.cluster.RdmaPort.State;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** What several tools say of one port. They may add to each other, but not contradict. */
final class PortNotes {
    private final RdmaPort named;
    private final Map<Integer, Gid> gids = new TreeMap<>();
    private State state = State.UNKNOWN;
    private Layer layer = Layer.UNKNOWN;
    private int megabits;
    private boolean efa;

    PortNotes(String device, int port) {
        named = RdmaPort.named(device, port);
        efa = named.driver().equals("efa");
    }

    void state(Line line, State value) {
        state = merge(line, "state", state, State.UNKNOWN, value);
    }

    void layer(Line line, Layer value) {
        layer = merge(line, "link layer", layer, Layer.UNKNOWN, value);
    }

    void megabits(Line line, int value) {
        megabits = merge(line, "rate in Mb/s", megabits, 0, value);
    }

    void efa() {
        efa = true;
    }

    void gid(Line line, Gid gid) {
        gids.put(gid.index(), merge(line, "GID", gids.getOrDefault(gid.index(), gid), gid, gid));
    }

    RdmaPort port() {
        Layer kind = efa ? Layer.EFA : layer == Layer.UNKNOWN && !gids.isEmpty() ? Layer.ROCE : layer;
        return new RdmaPort(
                named.device(),
                named.port(),
                efa ? "efa" : named.driver(),
                kind,
                state,
                megabits,
                1,
                -1,
                named.access(),
                kind == Layer.ROCE ? List.copyOf(gids.values()) : List.of());
    }

    private <T> T merge(Line line, String what, T known, T unknown, T value) {
        if (!known.equals(unknown) && !known.equals(value)) {
            throw line.error(named.name() + "'s " + what + " is " + value + " here, but was " + known + " before");
        }
        return value;
    }
}
