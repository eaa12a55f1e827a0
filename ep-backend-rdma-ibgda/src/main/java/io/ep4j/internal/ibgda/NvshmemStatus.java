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
 * How one rank's NVSHMEM has come up.
 *
 * @param ibgda whether its device calls drive a NIC
 * @param cpuDoorbell whether a thread of NVSHMEM's tells the NIC of each request
 * @param mapsAll whether it has every rank's heap mapped, and so needs no NIC
 * @param chosen the variables that ep4j set
 * @param userSet those that the user did
 */
record NvshmemStatus(
        String version, boolean ibgda, boolean cpuDoorbell, boolean mapsAll, String chosen, String userSet) {
    /** Returns what the plan should say, or throws a {@link UnavailableException} if the transport is not one that may be used. */
    static List<Finding> check(List<NvshmemStatus> all, boolean peerTransport) {
        List<Integer> without = where(all, one -> !one.ibgda && !(peerTransport && one.mapsAll));
        if (!without.isEmpty()) {
            throw peerTransport
                    ? new UnavailableException(
                            "NVSHMEM's peer transport does not reach every rank from " + Format.ranks(without),
                            "set " + IbgdaBackend.PEER_TRANSPORT + " = false")
                    : new UnavailableException(
                            "NVSHMEM fell back from IBGDA to another transport on " + Format.ranks(without),
                            "NVSHMEM_DEBUG=INFO shows why; IBGDA needs nvidia-peermem or dma-buf, and"
                                    + " NVSHMEM_IBGDA_NUM_RC_PER_PE above 0");
        }
        List<Finding> findings = new ArrayList<>();
        NvshmemStatus first = all.get(0);
        boolean real = all.stream().allMatch(NvshmemStatus::ibgda);
        findings.add(Finding.info(
                "NVSHMEM " + first.version + (real ? " runs on IBGDA" : " runs") + ", on rank 0 with " + first.chosen,
                ""));
        if (!real) {
            findings.add(Finding.warning(
                    "NVSHMEM runs on its peer transport, not on IBGDA, as " + IbgdaBackend.PEER_TRANSPORT + " asks",
                    "that is for tests"));
        }
        List<Integer> assisted = where(all, NvshmemStatus::cpuDoorbell);
        if (!assisted.isEmpty()) {
            findings.add(Finding.warning(
                    "on " + Format.ranks(assisted) + ", a CPU thread of NVSHMEM's rings the NIC's doorbell",
                    "load the GPU driver with NVreg_RegistryDwords=\"PeerMappingOverride=1;\""));
        }
        Map<String, List<Integer>> byUsers = new LinkedHashMap<>();
        for (int rank : where(all, one -> !one.userSet.isEmpty())) {
            byUsers.computeIfAbsent(all.get(rank).userSet, same -> new ArrayList<>())
                    .add(rank);
        }
        byUsers.forEach((text, ranks) ->
                findings.add(Finding.info("on " + Format.ranks(ranks) + ", the environment's " + text + " wins", "")));
        return findings;
    }

    private static List<Integer> where(List<NvshmemStatus> all, Predicate<NvshmemStatus> test) {
        return IntStream.range(0, all.size())
                .filter(rank -> test.test(all.get(rank)))
                .boxed()
                .toList();
    }
}
