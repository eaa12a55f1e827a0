package io.ep4j.internal.planner;

import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.internal.cluster.PciDistance;
import io.ep4j.internal.cluster.RankResources;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.text.Format;
import io.ep4j.topology.Finding;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Consumer;
import java.util.stream.IntStream;

/** Gives each rank of a host one of its nearest usable ports, with as few ranks as possible on the busiest. */
public final class NicAssigner {
    private final List<RankResources> members;
    private final Consumer<Finding> findings;
    private final List<List<RdmaPort>> candidates = new ArrayList<>();
    private final Map<Integer, RdmaPort> chosen = new HashMap<>();
    private final IdentityHashMap<Host, Map<NicConfig, RdmaPortFilter>> reviews = new IdentityHashMap<>();

    private NicAssigner(List<RankResources> members, Consumer<Finding> findings) {
        this.members = members;
        this.findings = findings;
    }

    /** Returns the port of each of one host's ranks, if it has one. */
    public static List<Optional<RdmaPort>> assign(List<RankResources> members, Consumer<Finding> findings) {
        NicAssigner nicAssigner = new NicAssigner(members, findings);
        for (int rank = 0; rank < members.size(); rank++) {
            nicAssigner.candidates.add(nicAssigner.nearest(rank));
        }
        // Every rank that can be seated with at most one to a port is; then with two, and so on.
        long seats = nicAssigner.candidates.stream()
                .filter(ports -> !ports.isEmpty())
                .count();
        for (int limit = 1; nicAssigner.chosen.size() < seats; limit++) {
            for (int rank = 0; rank < members.size(); rank++) {
                if (!nicAssigner.chosen.containsKey(rank)) {
                    nicAssigner.seat(rank, limit, new HashSet<>());
                }
            }
        }
        nicAssigner.reportFarGpus();
        return IntStream.range(0, members.size())
                .mapToObj(rank -> Optional.ofNullable(nicAssigner.chosen.get(rank)))
                .toList();
    }

    /** Seats a rank on a port with room, moving others on to make some if need be. */
    private boolean seat(int rank, int limit, Set<String> tried) {
        for (RdmaPort port : candidates.get(rank)) {
            if (!tried.contains(port.name()) && users(port).size() < limit) {
                chosen.put(rank, port);
                return true;
            }
        }
        for (RdmaPort port : candidates.get(rank)) {
            if (tried.add(port.name()) && users(port).stream().anyMatch(other -> seat(other, limit, tried))) {
                chosen.put(rank, port);
                return true;
            }
        }
        return false;
    }

    private List<Integer> users(RdmaPort port) {
        return chosen.entrySet().stream()
                .filter(seat -> seat.getValue().name().equals(port.name()))
                .map(Map.Entry::getKey)
                .sorted()
                .toList();
    }

    private List<RdmaPort> nearest(int rank) {
        RankResources rankResources = members.get(rank);
        Host host = rankResources.host();
        RdmaPortFilter rdmaPortFilter = reviews.computeIfAbsent(host, same -> new HashMap<>())
                .computeIfAbsent(rankResources.nicConfig(), rules -> {
                    RdmaPortFilter review = new RdmaPortFilter(host, rules);
                    review.findings().forEach(findings);
                    return review;
                });
        int slot = rankResources.hasGpu() ? rankResources.gpu() : rank;
        if (!rankResources.nicConfig().nicForGpu().isEmpty()) {
            return pinned(rankResources, slot);
        }
        List<Integer> usable = rdmaPortFilter.usable();
        if (usable.isEmpty()) {
            return List.of();
        }
        // Emulated devices all run on the same CPUs, so spreading over them gains nothing.
        if (host.ports().get(usable.get(0)).software()) {
            return List.of(host.ports().get(usable.get(0)));
        }
        PciDistance least = usable.stream()
                .map(port -> host.distance(rankResources.gpu(), port))
                .min(Comparator.naturalOrder())
                .orElseThrow();
        for (int port = 0; port < host.ports().size(); port++) {
            if (host.ports().get(port).state() == RdmaPort.PortState.DOWN
                    && rankResources.nicConfig().allows(host.ports().get(port))
                    && host.distance(rankResources.gpu(), port).compareTo(least) < 0) {
                findings.accept(Finding.warning(
                        host.ports().get(port).name() + ", the nearest NIC of GPU " + slot + ", is down",
                        "check its cable and switch port"));
            }
        }
        List<RdmaPort> nearest = new ArrayList<>();
        usable.stream()
                .filter(port -> host.distance(rankResources.gpu(), port) == least)
                .forEach(port -> nearest.add(host.ports().get(port)));
        // Starting at a place set by the GPU also spreads groups that know nothing of each other.
        int gpus = host.survey().gpus().size();
        Collections.rotate(nearest, -(rankResources.hasGpu() ? slot * Math.max(1, nearest.size() / gpus) : slot));
        return nearest;
    }

    private List<RdmaPort> pinned(RankResources rankResources, int slot) {
        List<String> names = rankResources.nicConfig().nicForGpu();
        String name = slot < names.size() ? names.get(slot) : "nothing";
        List<RdmaPort> fit = rankResources.host().ports().stream()
                .filter(port -> port.access().available()
                        && port.state() != RdmaPort.PortState.DOWN
                        && port.state() != RdmaPort.PortState.WAITING)
                .toList();
        List<RdmaPort> named =
                fit.stream().filter(port -> NicConfig.matches(name, port)).toList();
        if (named.isEmpty()) {
            findings.accept(Finding.error(
                    "network.nic-for-gpu gives GPU " + slot + " " + name + ", which is no working port",
                    "name one of " + fit.stream().map(RdmaPort::name).toList() + " for each GPU"));
        }
        return named;
    }

    private void reportFarGpus() {
        List<Integer> far = new ArrayList<>();
        boolean someNear = false;
        for (Map.Entry<Integer, RdmaPort> seat : chosen.entrySet()) {
            RankResources rankResources = members.get(seat.getKey());
            PciDistance pciDistance = rankResources
                    .host()
                    .distance(rankResources.gpu(), rankResources.host().ports().indexOf(seat.getValue()));
            someNear |= pciDistance.compareTo(PciDistance.SYS) < 0;
            if (pciDistance == PciDistance.SYS) {
                far.add(rankResources.gpu());
            }
        }
        // Where every NIC is that far from every GPU, as on Grace, it is the machine's design.
        if (someNear && !far.isEmpty()) {
            findings.accept(Finding.warning(
                    "the NICs of " + Format.numbered("GPU", far) + " are across the CPU interconnect, which slows RDMA",
                    "put a NIC on their NUMA node, or use the other GPUs for jobs across hosts"));
        }
    }
}
