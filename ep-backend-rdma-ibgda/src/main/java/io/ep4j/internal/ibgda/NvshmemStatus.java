package io.ep4j.internal.ibgda;

import io.ep4j.internal.text.Format;
import io.ep4j.topology.Finding;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Predicate;
import java.util.stream.IntStream;

/**
 * Which transport one rank's NVSHMEM uses, now that it has started.
 *
 * @param ibgda whether NVSHMEM's device calls drive a NIC
 * @param cpuDoorbell whether a CPU thread, rather than the GPU, notifies the NIC of each request
 * @param mapsAllHeaps whether this rank has every rank's heap mapped, and so needs no NIC
 * @param chosen the environment variables that ep4j has set
 * @param userSet the environment variables that the user has set
 */
record NvshmemStatus(
        String version, boolean ibgda, boolean cpuDoorbell, boolean mapsAllHeaps, String chosen, String userSet) {
    /**
     * Returns the findings for the plan.
     *
     * @param all every rank's status, in rank order
     * @param peerTransport whether the config allows NVSHMEM's peer transport in place of IBGDA
     * @throws UnavailableException if any rank uses a transport that is not allowed
     */
    static List<Finding> check(List<NvshmemStatus> all, boolean peerTransport) {
        List<Integer> unsupported = ranksWhere(all, status -> !status.ibgda && !(peerTransport && status.mapsAllHeaps));
        if (!unsupported.isEmpty()) {
            throw peerTransport
                    ? new UnavailableException(
                            "NVSHMEM's peer transport does not reach every rank from " + Format.ranks(unsupported),
                            "set " + IbgdaBackend.PEER_TRANSPORT + " = false")
                    : new UnavailableException(
                            "NVSHMEM fell back from IBGDA to another transport on " + Format.ranks(unsupported),
                            "NVSHMEM_DEBUG=INFO shows why; IBGDA needs nvidia-peermem or dma-buf, and"
                                    + " NVSHMEM_IBGDA_NUM_RC_PER_PE above 0");
        }
        List<Finding> findings = new ArrayList<>();
        NvshmemStatus first = all.get(0);
        boolean allIbgda = all.stream().allMatch(NvshmemStatus::ibgda);
        findings.add(Finding.info(
                "NVSHMEM " + first.version + (allIbgda ? " runs on IBGDA" : " runs") + ", on rank 0 with "
                        + first.chosen,
                ""));
        if (!allIbgda) {
            findings.add(Finding.warning(
                    "NVSHMEM runs on its peer transport, not on IBGDA, as " + IbgdaBackend.PEER_TRANSPORT + " asks",
                    "use the peer transport only for tests"));
        }
        List<Integer> assisted = ranksWhere(all, NvshmemStatus::cpuDoorbell);
        if (!assisted.isEmpty()) {
            findings.add(Finding.warning(
                    "on " + Format.ranks(assisted) + ", a CPU thread of NVSHMEM rings the NIC's doorbell",
                    "load the GPU driver with NVreg_RegistryDwords=\"PeerMappingOverride=1;\""));
        }
        Map<String, List<Integer>> ranksByUserSet = new LinkedHashMap<>();
        for (int rank : ranksWhere(all, status -> !status.userSet.isEmpty())) {
            ranksByUserSet
                    .computeIfAbsent(all.get(rank).userSet, same -> new ArrayList<>())
                    .add(rank);
        }
        ranksByUserSet.forEach((text, ranks) -> findings.add(
                Finding.info("on " + Format.ranks(ranks) + ", the environment's " + text + " takes precedence", "")));
        return findings;
    }

    private static List<Integer> ranksWhere(List<NvshmemStatus> all, Predicate<NvshmemStatus> test) {
        return IntStream.range(0, all.size())
                .filter(rank -> test.test(all.get(rank)))
                .boxed()
                .toList();
    }
}
