package io.ep4j.internal.planner;

import io.ep4j.internal.cluster.Distance;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.Member;
import io.ep4j.internal.cluster.NicRules;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.text.Words;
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
public final class Nics {
    private final List<Member> members;
    private final Consumer<Finding> findings;
    private final List<List<RdmaPort>> candidates = new ArrayList<>();
    private final Map<Integer, RdmaPort> chosen = new HashMap<>();
    private final IdentityHashMap<Host, Map<NicRules, Ports>> reviews = new IdentityHashMap<>();

    private Nics(List<Member> members, Consumer<Finding> findings) {
        this.members = members;
        this.findings = findings;
    }

    /** Returns the port of each of one host's ranks, if it has one. */
    public static List<Optional<RdmaPort>> choose(List<Member> members, Consumer<Finding> findings) {
        Nics nics = new Nics(members, findings);
        for (int rank = 0; rank < members.size(); rank++) {
            nics.candidates.add(nics.nearest(rank));
        }
        // Every rank that can be seated with at most one to a port is; then with two, and so on.
        long seats = nics.candidates.stream().filter(ports -> !ports.isEmpty()).count();
        for (int limit = 1; nics.chosen.size() < seats; limit++) {
            for (int rank = 0; rank < members.size(); rank++) {
                if (!nics.chosen.containsKey(rank)) {
                    nics.seat(rank, limit, new HashSet<>());
                }
            }
        }
        nics.reportFarGpus();
        return IntStream.range(0, members.size())
                .mapToObj(rank -> Optional.ofNullable(nics.chosen.get(rank)))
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
        Member member = members.get(rank);
        Host host = member.host();
        Ports ports = reviews.computeIfAbsent(host, same -> new HashMap<>()).computeIfAbsent(member.rules(), rules -> {
            Ports review = new Ports(host, rules);
            review.findings().forEach(findings);
            return review;
        });
        int slot = member.hasGpu() ? member.gpu() : rank;
        if (!member.rules().nicForGpu().isEmpty()) {
            return pinned(member, slot);
        }
        List<Integer> usable = ports.usable();
        if (usable.isEmpty()) {
            return List.of();
        }
        // Emulated devices all run on the same CPUs, so spreading over them gains nothing.
        if (host.ports().get(usable.get(0)).software()) {
            return List.of(host.ports().get(usable.get(0)));
        }
        Distance least = usable.stream()
                .map(port -> host.distance(member.gpu(), port))
                .min(Comparator.naturalOrder())
                .orElseThrow();
        for (int port = 0; port < host.ports().size(); port++) {
            if (host.ports().get(port).state() == RdmaPort.State.DOWN
                    && member.rules().allows(host.ports().get(port))
                    && host.distance(member.gpu(), port).compareTo(least) < 0) {
                findings.accept(Finding.warning(
                        host.ports().get(port).name() + ", the nearest NIC of GPU " + slot + ", is down",
                        "check its cable and switch port"));
            }
        }
        List<RdmaPort> nearest = new ArrayList<>();
        usable.stream()
                .filter(port -> host.distance(member.gpu(), port) == least)
                .forEach(port -> nearest.add(host.ports().get(port)));
        // Starting at a place set by the GPU also spreads groups that know nothing of each other.
        int gpus = host.survey().gpus().size();
        Collections.rotate(nearest, -(member.hasGpu() ? slot * Math.max(1, nearest.size() / gpus) : slot));
        return nearest;
    }

    private List<RdmaPort> pinned(Member member, int slot) {
        List<String> names = member.rules().nicForGpu();
        String name = slot < names.size() ? names.get(slot) : "nothing";
        List<RdmaPort> fit = member.host().ports().stream()
                .filter(port -> port.access().available()
                        && port.state() != RdmaPort.State.DOWN
                        && port.state() != RdmaPort.State.WAITING)
                .toList();
        List<RdmaPort> named =
                fit.stream().filter(port -> NicRules.matches(name, port)).toList();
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
            Member member = members.get(seat.getKey());
            Distance distance =
                    member.host().distance(member.gpu(), member.host().ports().indexOf(seat.getValue()));
            someNear |= distance.compareTo(Distance.SYS) < 0;
            if (distance == Distance.SYS) {
                far.add(member.gpu());
            }
        }
        // Where every NIC is that far from every GPU, as on Grace, it is the machine's design.
        if (someNear && !far.isEmpty()) {
            findings.accept(Finding.warning(
                    "the NICs of " + Words.numbered("GPU", far) + " are across the CPU interconnect, which slows RDMA",
                    "put a NIC on their NUMA node, or use the other GPUs for jobs across hosts"));
        }
    }
}
