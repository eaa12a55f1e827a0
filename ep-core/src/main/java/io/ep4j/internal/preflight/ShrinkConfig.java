package io.ep4j.internal.preflight;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigFactory;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.layout.Islands;
import io.ep4j.topology.DataPath;
import io.ep4j.topology.Plan;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;

/** Derives the config of a shrunk group from the config of the old group. No file or variable is read again. */
final class ShrinkConfig {
    private ShrinkConfig() {}

    /**
     * Returns one survivor's new config.
     *
     * @param survivors the survivors' ranks in the old group, ascending
     * @param excludedBackends the network backends that cannot serve a shrunk group
     */
    static Config of(RankContext old, List<Integer> survivors, Set<String> excludedBackends) {
        Config config = old.config();
        Plan plan = old.plan();
        List<List<Integer>> islands = survivingIslands(plan, survivors);
        Map<String, Object> changes = new HashMap<>();
        changes.put("rendezvous.generation", config.getInt("rendezvous.generation") + 1);
        // Each rank keeps its device and its address. The old group's preflight has already accepted any shared GPU.
        changes.put("device", old.device().id().kind());
        changes.put("device-index", old.device().id().index());
        changes.put("allow-shared-gpu", true);
        changes.put("network.address", plan.sites().get(old.rendezvous().rank()).address());
        changes.put("simulate.hosts", survivingHostSizes(config.getIntList("simulate.hosts"), survivors));
        changes.put("planner.islands", config.getList("planner.islands").isEmpty() ? List.of() : islands);
        if (excludedBackends.contains(config.getString("network.backend"))) {
            changes.put("network.backend", "auto");
        }
        if (excludedBackends.contains(plan.networkBackend()) && plan.path() == DataPath.FULL && islands.size() > 1) {
            changes.put("path", DataPath.PROXY.toString());
        }
        return ConfigFactory.parseMap(changes, "a shrink").withFallback(config);
    }

    private static List<Integer> survivingHostSizes(List<Integer> oldSizes, List<Integer> survivors) {
        List<Integer> sizes = new ArrayList<>();
        int first = 0;
        for (int oldSize : oldSizes) {
            sizes.add((int) IntStream.range(first, first + oldSize)
                    .filter(survivors::contains)
                    .count());
            first += oldSize;
        }
        sizes.removeIf(size -> size == 0);
        return sizes;
    }

    /** Returns the old islands without the lost ranks, in the survivors' new ranks. */
    private static List<List<Integer>> survivingIslands(Plan plan, List<Integer> survivors) {
        Islands old = new Islands(plan.islands());
        return List.copyOf(Topology.groupRanks(survivors.size(), rank -> old.islandOf(survivors.get(rank)))
                .values());
    }
}
