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
 * The group that a shrink has opened. It has the old spec, and so as many slots over fewer ranks: no survivor has fewer
 * than before, and the empty ones hold all that was lost.
 */
record ShrunkGroup(RankGroup group, Map<Integer, Integer> newRanks, List<Integer> lostExperts) implements Shrunk {
    record Held(List<Integer> experts) {}

    /**
     * Opens it. Every survivor calls this.
     *
     * @param experts those in this rank's slots; each tells its own, as a fault may have cut a change of placement short
     * @param members the survivors' old ranks
     */
    static ShrunkGroup open(
            RankContext old, String name, List<Integer> experts, List<Integer> members, Rendezvous rendezvous) {
        ExpertPlacement kept = new ExpertPlacement(rendezvous.allGather(RecordCodec.encode(new Held(experts))).stream()
                .map(bytes -> RecordCodec.decode(bytes, Held.class).experts())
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
