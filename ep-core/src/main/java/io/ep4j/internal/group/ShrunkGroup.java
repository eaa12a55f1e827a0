package io.ep4j.internal.group;

import io.ep4j.ExpertPlacement;
import io.ep4j.Shrunk;
import io.ep4j.internal.discovery.Environment;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.placement.PlacementChecks;
import io.ep4j.internal.preflight.Preflight;
import io.ep4j.internal.preflight.RankContext;
import io.ep4j.spi.Rendezvous;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * The group that a shrink has opened. It has the old spec, and so the same number of expert slots on fewer ranks. No
 * survivor has fewer slots than before, and the empty slots are enough for all lost experts.
 */
record ShrunkGroup(RankGroup group, Map<Integer, Integer> newRanks, List<Integer> lostExperts) implements Shrunk {
    record RankExperts(List<Integer> experts) {}

    /**
     * Opens the survivors' group. Every survivor calls this.
     *
     * @param experts the experts in this rank's slots. Each rank reports its own, because a fault may have interrupted
     *     a change of placement
     * @param members the survivors' old ranks
     */
    static ShrunkGroup open(
            RankContext old, String name, List<Integer> experts, List<Integer> members, Rendezvous rendezvous) {
        ExpertPlacement kept =
                new ExpertPlacement(rendezvous.allGather(RecordCodec.encode(new RankExperts(experts))).stream()
                        .map(bytes ->
                                RecordCodec.decode(bytes, RankExperts.class).experts())
                        .toList());
        Map<Integer, Integer> newRanks = new TreeMap<>();
        members.forEach(member -> newRanks.put(member, newRanks.size()));
        return new ShrunkGroup(
                GroupEngine.assemble(
                        Preflight.rejoin(old, name, members, rendezvous, Environment.current()), name, kept),
                Collections.unmodifiableMap(newRanks),
                PlacementChecks.unplaced(kept, old.spec()));
    }
}
