package io.ep4j.internal.ibgda;

import com.typesafe.config.Config;
import io.ep4j.topology.NicChoice;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;

/**
 * The environment variables with which one rank starts NVSHMEM.
 *
 * @param chosen what ep4j sets, from the plan
 * @param userSet what the user has set, which wins
 */
record NvshmemVariables(Map<String, String> chosen, Map<String, String> userSet) {
    private static final String PREFIX = "NVSHMEM_";

    /** NVSHMEM keeps some of the heap for itself. */
    private static final long HEAP_SLACK = 64L << 20;

    /**
     * Turns the plan into variables.
     *
     * @param netdev the interface that has the rank's address, or empty
     */
    static NvshmemVariables of(
            Plan plan, int rank, Config config, long heapBytes, String netdev, Map<String, String> environment) {
        Map<String, String> users = new TreeMap<>(environment);
        users.keySet().removeIf(name -> !name.startsWith(PREFIX) || name.equals("NVSHMEM_HOME"));
        Site site = plan.sites().get(rank);
        Map<String, Object> wanted = new TreeMap<>();
        wanted.put("SYMMETRIC_SIZE", heapBytes + HEAP_SLACK);
        // Both serve only NVSHMEM's collectives, and cost memory.
        wanted.put("DISABLE_NCCL", 1);
        wanted.put("DISABLE_NVLS", 1);
        if (plan.islands().stream()
                .allMatch(island -> island.stream()
                        .allMatch(peer -> plan.sites().get(peer).host()
                                == plan.sites().get(island.get(0)).host()))) {
            // The planner has found no fabric that works, or was told to use none.
            wanted.put("DISABLE_MNNVL", 1);
        }
        if (!netdev.isEmpty()) {
            wanted.put("BOOTSTRAP_UID_SOCK_IFNAME", netdev);
        }
        wanted.put("BOOTSTRAP_UID_SOCK_FAMILY", site.address().contains(":") ? "AF_INET6" : "AF_INET");
        NicChoice nic = site.nic();
        if (nic == null || config.getBoolean(IbgdaBackend.PEER_TRANSPORT)) {
            wanted.put("REMOTE_TRANSPORT", "none");
        } else {
            wanted.put("IB_ENABLE_IBGDA", 1);
            wanted.put("ENABLE_NIC_PE_MAPPING", 1);
            // NVSHMEM would prefer the list to the user's mapping.
            if (!users.containsKey("NVSHMEM_HCA_PE_MAPPING")) {
                wanted.put("HCA_LIST", nic.device() + ":" + nic.port());
            }
            wanted.put("IBGDA_NUM_RC_PER_PE", queuePairs(plan, config));
            wanted.put("QP_DEPTH", config.getInt("ibgda.queue-depth"));
            Map.of(
                            "IB_GID_INDEX", nic.gidIndex(),
                            "IB_TRAFFIC_CLASS", config.getInt("ibgda.traffic-class"),
                            "IB_SL", config.getInt("ibgda.service-level"))
                    .forEach((name, value) -> {
                        if (value >= 0) {
                            wanted.put(name, value);
                        }
                    });
        }
        Map<String, String> chosen = new TreeMap<>();
        wanted.forEach((name, value) -> chosen.put(PREFIX + name, value.toString()));
        chosen.keySet().removeAll(users.keySet());
        return new NvshmemVariables(chosen, users);
    }

    /** Both ends of a link need the same number, so the widest bond decides. */
    private static int queuePairs(Plan plan, Config config) {
        int asked = config.getInt("ibgda.queue-pairs");
        return asked > 0
                ? asked
                : plan.sites().stream()
                        .map(Site::nic)
                        .mapToInt(nic -> nic == null ? 1 : nic.bondMembers())
                        .max()
                        .orElseThrow();
    }

    static String text(Map<String, String> variables) {
        return variables.entrySet().stream()
                .map(variable -> variable.getKey() + "=" + variable.getValue())
                .collect(Collectors.joining(" "));
    }
}
