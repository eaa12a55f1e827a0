package io.ep4j.internal.preflight;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigValueFactory;
import io.ep4j.topology.DataPath;
import io.ep4j.topology.Plan;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Derives the config of a group's survivors from that of the group. No file or variable is read again. */
final class ShrinkConfig {
    private ShrinkConfig() {}

    /** Takes the survivors' old ranks, ascending. */
    static Config config(RankContext old, List<Integer> members) {
        Config config = old.config();
        Plan plan = old.plan();
        Map<String, Object> changes = new HashMap<>();
        changes.put("rendezvous.generation", config.getInt("rendezvous.generation") + 1);
        // Each rank stays where it is, and where that is has been accepted once.
        changes.put("device", old.device().id().kind());
        changes.put("device-index", old.device().id().index());
        changes.put("allow-shared-gpu", true);
        changes.put("network.address", plan.sites().get(old.rendezvous().rank()).address());
        changes.put("simulate.hosts", hostSizes(config.getIntList("simulate.hosts"), members));
        changes.put(
                "planner.islands", config.getList("planner.islands").isEmpty() ? List.of() : islands(plan, members));
        // NVSHMEM cannot lose a process, nor start twice in one.
        if (List.of("auto", "ibgda").contains(config.getString("network.backend"))) {
            changes.put("network.backend", "proxy");
            if (plan.path() == DataPath.FULL && islands(plan, members).size() > 1) {
                changes.put("path", "proxy");
            }
        }
        for (Map.Entry<String, Object> change : changes.entrySet()) {
            config = config.withValue(change.getKey(), ConfigValueFactory.fromAnyRef(change.getValue(), "a shrink"));
        }
        return config;
    }

    private static List<Integer> hostSizes(List<Integer> sizes, List<Integer> members) {
        List<Integer> left = new ArrayList<>();
        int next = 0;
        int end = 0;
        for (int size : sizes) {
            end += size;
            int first = next;
            while (next < members.size() && members.get(next) < end) {
                next++;
            }
            if (next > first) {
                left.add(next - first);
            }
        }
        return left;
    }

    private static List<List<Integer>> islands(Plan plan, List<Integer> members) {
        return plan.islands().stream()
                .map(island -> island.stream()
                        .map(members::indexOf)
                        .filter(rank -> rank >= 0)
                        .toList())
                .filter(island -> !island.isEmpty())
                .toList();
    }
}
