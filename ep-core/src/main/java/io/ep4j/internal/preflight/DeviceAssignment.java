package io.ep4j.internal.preflight;

import io.ep4j.SetupException;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.RankResources;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.discovery.Addresses;
import io.ep4j.internal.planner.TransportSelector;
import io.ep4j.internal.preflight.RankInfo.HostInfo;
import io.ep4j.internal.text.Format;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Gpu;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.IntStream;

/** Gives each rank its GPU and its address, alike on every rank. */
final class DeviceAssignment {

    private final ClusterInfo cluster;
    private final Topology topology;
    private final Map<String, List<Integer>> ranksOnGpu = new LinkedHashMap<>();

    /** Seats the ranks; {@code sharing} says whether two may use one GPU. */
    DeviceAssignment(ClusterInfo cluster, boolean sharing) {
        this.cluster = cluster;
        boolean oneHost = cluster.views().stream()
                        .map(hostInfo -> hostInfo.host().id())
                        .distinct()
                        .count()
                == 1;
        List<RankResources> members = new ArrayList<>();
        Map<String, Integer> earlier = new HashMap<>();
        for (HostInfo hostInfo : cluster.views()) {
            int rank = members.size();
            int gpu = gpu(rank, hostInfo.host(), earlier);
            members.add(new RankResources(
                    hostInfo.host(), gpu, address(rank, oneHost), hostInfo.rules(), hostInfo.offers()));
            if (gpu >= 0) {
                ranksOnGpu
                        .computeIfAbsent(members.get(rank).ownGpu().uuid(), uuid -> new ArrayList<>())
                        .add(rank);
            }
        }
        topology = new Topology(cluster.views().get(0).deviceKind(), members);
        List<String> shared = ranksOnGpu.entrySet().stream()
                .filter(gpu -> gpu.getValue().size() > 1)
                .map(gpu -> Format.ranks(gpu.getValue()) + " are on the same GPU, " + gpu.getKey() + " of "
                        + members.get(gpu.getValue().get(0)).host().name())
                .toList();
        if (!sharing && !shared.isEmpty()) {
            throw new SetupException(
                    Format.joinFirst(shared, "; ") + "; start one rank for each GPU, check CUDA_VISIBLE_DEVICES"
                            + " and device-index, or set allow-shared-gpu = true");
        }
    }

    Topology topology() {
        return topology;
    }

    /** Returns the index by which a rank opens its device. */
    int ordinal(int rank) {
        RankResources rankResources = topology.member(rank);
        return rankResources.hasGpu() ? rankResources.ownGpu().ordinal() : 0;
    }

    /** Returns the ranks whose device memory is the same as this one's: its GPU's, or its machine's. */
    List<Integer> sharers(int rank) {
        RankResources rankResources = topology.member(rank);
        return rankResources.hasGpu()
                ? ranksOnGpu.getOrDefault(rankResources.ownGpu().uuid(), List.of())
                : onMachine(rank);
    }

    List<Integer> onMachine(int rank) {
        String machine = topology.member(rank).host().machine();
        return IntStream.range(0, topology.ranks())
                .filter(other -> topology.member(other).host().machine().equals(machine))
                .boxed()
                .toList();
    }

    boolean sameProcess(int rank, int other) {
        return cluster.facts()
                .get(rank)
                .process()
                .equals(cluster.facts().get(other).process());
    }

    /** Warns of GPUs that some rank can see and none uses. */
    List<Finding> unusedGpus() {
        Set<String> unused = new LinkedHashSet<>();
        for (RankResources rankResources : topology.members()) {
            List<Gpu> gpus = rankResources.host().survey().gpus();
            for (int i = 0; i < gpus.size(); i++) {
                if (gpus.get(i).ordinal() >= 0
                        && !ranksOnGpu.containsKey(gpus.get(i).uuid())) {
                    unused.add("GPU " + i + " of " + rankResources.host().name());
                }
            }
        }
        return unused.isEmpty()
                ? List.of()
                : List.of(Finding.warning(
                        "no rank uses " + Format.joinFirst(unused, ", "),
                        "start one rank for each GPU, or hide the others with CUDA_VISIBLE_DEVICES"));
    }

    private int gpu(int rank, Host host, Map<String, Integer> earlier) {
        List<Gpu> all = host.survey().gpus();
        List<Gpu> visible = all.stream()
                .filter(gpu -> gpu.ordinal() >= 0)
                .sorted(Comparator.comparingInt(Gpu::ordinal))
                .toList();
        if (visible.isEmpty()) {
            return -1;
        }
        RankInfo rankInfo = cluster.facts().get(rank);
        int position = earlier.merge(visible.get(0).uuid(), 1, Integer::sum) - 1;
        int index = rankInfo.deviceIndex() >= 0
                ? rankInfo.deviceIndex()
                : (rankInfo.localRank() >= 0 ? rankInfo.localRank() : position) % visible.size();
        if (index >= visible.size()) {
            throw new SetupException("rank " + rank + " was given GPU " + index + ", but sees only "
                    + Format.count(visible.size(), "GPU") + "; check device-index and CUDA_VISIBLE_DEVICES");
        }
        Gpu gpu = visible.get(index);
        if (gpu.computeCapability() > 0 && gpu.computeCapability() < TransportSelector.MIN_COMPUTE_CAPABILITY) {
            throw new SetupException("rank " + rank + "'s GPU, " + gpu.name() + ", is too old: it is sm_"
                    + gpu.computeCapability() + " and the kernels need sm_" + TransportSelector.MIN_COMPUTE_CAPABILITY
                    + "; use another, or set device = cpu");
        }
        return all.indexOf(gpu);
    }

    private String address(int rank, boolean oneHost) {
        RankInfo rankInfo = cluster.facts().get(rank);
        if (oneHost) {
            return Addresses.LOOPBACK;
        }
        if (!Addresses.isLoopback(rankInfo.address())) {
            return rankInfo.address();
        }
        // The coordinator's host often resolves its own name to loopback. The other hosts know where it really is.
        return cluster.facts().stream()
                .map(RankInfo::serverAddress)
                .filter(address -> !address.isEmpty() && !Addresses.isLoopback(address))
                .findFirst()
                .orElse(rankInfo.address());
    }
}
