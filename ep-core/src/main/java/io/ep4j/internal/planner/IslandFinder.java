package io.ep4j.internal.planner;

import com.typesafe.config.Config;
import io.ep4j.BadConfigException;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.RankResources;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.cluster.Topology.RankPair;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Availability;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Gpu;
import io.ep4j.topology.GpuLink;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Which ranks share a host, which can reach each other's memory, and so the islands. */
public final class IslandFinder {
    private static final Availability YES = Availability.yes();
    private static final Availability APART = Availability.no("they are on different hosts", "use path = auto");
    private static final Availability UNSEEN = Availability.no(
            "a rank cannot see its peer's GPU",
            "let every rank see all GPUs of its host (in SLURM, --gpus-per-node rather than --gpus-per-task)");
    private static final Availability REFUSED = Availability.no(
            "NVLink joins their GPUs, but the driver refuses peer access",
            "check that nvidia-fabricmanager runs and that MIG is off");
    private static final Availability NO_LINK =
            Availability.no("their GPUs have neither NVLink nor peer access", "pick GPUs that share NVLink");
    private static final Availability PCIE_OFF = Availability.no(
            "no NVLink joins their GPUs", "set planner.pcie-islands = true to use peer access over PCIe");

    private final Topology topology;
    private final Config config;
    private final boolean pcie;
    private final boolean full;
    private final boolean fabric;
    private final List<List<Integer>> hosts = new ArrayList<>();
    private final int[] hostOf;

    public IslandFinder(Topology topology, Config config) {
        this.topology = topology;
        this.config = config;
        List<Integer> sizes = config.getIntList("simulate.hosts");
        full = config.getString("path").equals("full");
        pcie = config.getBoolean("planner.pcie-islands")
                || !config.getList("planner.islands").isEmpty();
        fabric = config.getBoolean("planner.fabric-islands") && sizes.isEmpty();
        long sum = sizes.stream().mapToLong(size -> size).sum();
        if (!sizes.isEmpty() && sum != topology.ranks()) {
            throw new BadConfigException("simulate.hosts (--nodes) is " + sizes + ", which makes "
                    + Format.count(sum, "rank") + ", but the group has " + topology.ranks() + "; make them add up");
        }
        int[] simulated = IntStream.range(0, sizes.size())
                .flatMap(host -> IntStream.range(0, sizes.get(host)).map(rank -> host))
                .toArray();
        for (List<Integer> same :
                grouped(rank -> topology.member(rank).host().id() + "/" + (sizes.isEmpty() ? 0 : simulated[rank]))) {
            hosts.addAll(
                    topology.hostMappingFailures().isEmpty()
                            ? List.of(same)
                            : Cliques.of(
                                    same,
                                    (a, b) -> !topology.hostMappingFailures().containsKey(new RankPair(a, b))));
        }
        hosts.sort(Comparator.comparing(host -> host.get(0)));
        hostOf = new int[topology.ranks()];
        for (int host = 0; host < hosts.size(); host++) {
            for (int rank : hosts.get(host)) {
                hostOf[rank] = host;
            }
        }
    }

    List<List<Integer>> hosts() {
        return hosts;
    }

    int hostOf(int rank) {
        return hostOf[rank];
    }

    /** Returns the configured islands, or else the largest that it finds. */
    public List<List<Integer>> islands() {
        List<List<Integer>> islands = configured();
        if (islands.isEmpty()) {
            for (List<Integer> domain : grouped(rank -> domain(rank).isEmpty() ? hostOf[rank] : domain(rank))) {
                islands.addAll(Cliques.of(domain, (a, b) -> peer(a, b).available()));
            }
        }
        islands.sort(Comparator.comparing(island -> island.get(0)));
        return islands;
    }

    /** Says whether one rank can load and store another's device memory. */
    Availability peer(int from, int to) {
        String failure = topology.peerMappingFailures().isEmpty()
                ? null
                : topology.peerMappingFailures().get(new RankPair(from, to));
        if (failure != null) {
            return Availability.no(
                    "mapping a page of the peer's memory failed (" + failure + ")",
                    hostOf[from] == hostOf[to]
                            ? "run a host's ranks as one user, with all of its GPUs visible to each"
                            : "start nvidia-imex and give the ranks its channel, or set planner.fabric-islands = false");
        }
        RankResources rankResources = topology.member(from);
        if (hostOf[from] != hostOf[to]) {
            return !domain(from).isEmpty() && domain(from).equals(domain(to)) ? YES : APART;
        }
        if (!rankResources.hasGpu()
                || rankResources
                        .ownGpu()
                        .uuid()
                        .equals(topology.member(to).ownGpu().uuid())) {
            return YES;
        }
        GpuLink link = link(rankResources, topology.member(to));
        return link == null ? UNSEEN : byLink(link);
    }

    /** Returns how many GPUs an island has if NVLink joins them all, and else 0. */
    int nvlinkedGpus(List<Integer> island) {
        RankResources first = topology.member(island.get(0));
        boolean nvlink = first.hasGpu()
                && island.stream()
                        .filter(rank -> hostOf[rank] == hostOf[island.get(0)])
                        .allMatch(rank -> link(first, topology.member(rank)) == GpuLink.NVLINK);
        return nvlink
                ? (int) island.stream()
                        .map(rank -> topology.member(rank).ownGpu().uuid())
                        .distinct()
                        .count()
                : 0;
    }

    private static @Nullable GpuLink link(RankResources from, RankResources to) {
        List<Gpu> seen = from.host().survey().gpus();
        for (int other = 0; other < seen.size(); other++) {
            if (seen.get(other).uuid().equals(to.ownGpu().uuid())) {
                return from.host().survey().link(from.gpu(), other);
            }
        }
        return null;
    }

    private Availability byLink(GpuLink link) {
        return switch (link) {
            case NVLINK -> YES;
            case PCIE -> pcie || full ? YES : PCIE_OFF;
            case UNKNOWN -> pcie ? YES : PCIE_OFF;
            case NVLINK_REFUSED -> REFUSED;
            case NONE -> NO_LINK;
        };
    }

    /** Describes the directed pairs within these sets that lack peer access; empty if none does. */
    String missing(List<List<Integer>> sets) {
        Map<Availability, List<RankPair>> lacking = lacking(sets);
        long pairs =
                sets.stream().mapToLong(set -> set.size() * (set.size() - 1L)).sum();
        List<String> causes = new ArrayList<>();
        lacking.forEach((cause, which) -> causes.add(Format.joinFirst(which, ", ") + ": " + cause));
        return causes.isEmpty()
                ? ""
                : "peer access is missing for "
                        + lacking.values().stream().mapToInt(List::size).sum() + " of " + pairs + " directed pairs ("
                        + Format.joinFirst(causes, ". ") + ")";
    }

    /** Tells why ranks of one machine do not share memory, where that can be mended. */
    void explain(PlanNotes planNotes) {
        Map<Availability, List<RankPair>> lacking = lacking(hosts);
        topology.peerMappingFailures().keySet().stream()
                .filter(rankPair -> hostOf[rankPair.from()] != hostOf[rankPair.to()])
                .forEach(rankPair -> lacking.computeIfAbsent(
                                peer(rankPair.from(), rankPair.to()), c -> new ArrayList<>())
                        .add(rankPair));
        lacking.forEach((cause, pairs) -> {
            String message =
                    "no peer memory for the rank pairs " + Format.joinFirst(pairs, ", ") + ": " + cause.reason();
            if (cause.equals(PCIE_OFF) || cause.equals(NO_LINK)) {
                planNotes.reasons.add(message + (cause.equals(PCIE_OFF) ? "; " + cause.fix() : ""));
            } else {
                planNotes.add(Finding.warning(message, cause.fix()));
            }
        });
        if (!topology.hostMappingFailures().isEmpty()) {
            planNotes.add(Finding.warning(
                    "the rank pairs "
                            + Format.joinFirst(topology.hostMappingFailures().keySet(), ", ")
                            + " count as different hosts:" + " they cannot share memory ("
                            + topology.hostMappingFailures().values().iterator().next() + ")",
                    "if they are on one machine, run them as one user in one container"));
        }
        if (grouped(rank -> topology.member(rank).host().machine()).size()
                < grouped(rank -> topology.member(rank).host().id()).size()) {
            planNotes.add(Finding.info(
                    "ranks of one machine are in different network namespaces, so they count as different hosts",
                    "to share memory, run them in one pod or with the host's network"));
        }
    }

    private Map<Availability, List<RankPair>> lacking(List<List<Integer>> sets) {
        Map<Availability, List<RankPair>> lacking = new LinkedHashMap<>();
        for (List<Integer> set : sets) {
            for (int from : set) {
                for (int to : set) {
                    Availability peer = from == to ? YES : peer(from, to);
                    if (!peer.available()) {
                        lacking.computeIfAbsent(peer, cause -> new ArrayList<>())
                                .add(new RankPair(from, to));
                    }
                }
            }
        }
        return lacking;
    }

    private List<List<Integer>> configured() {
        List<List<Integer>> islands = new ArrayList<>();
        config.getList("planner.islands")
                .forEach(island -> islands.add(island.atKey("ranks").getIntList("ranks").stream()
                        .sorted()
                        .toList()));
        if (islands.isEmpty()) {
            return islands;
        }
        List<Integer> all = islands.stream().flatMap(List::stream).sorted().toList();
        if (islands.contains(List.<Integer>of())
                || !all.equals(IntStream.range(0, topology.ranks()).boxed().toList())) {
            throw new BadConfigException(Settings.source(config, "planner.islands") + ": planner.islands is " + islands
                    + "; name each rank from 0 to " + (topology.ranks() - 1) + " once, and leave no island empty");
        }
        String missing = missing(islands);
        if (!missing.isEmpty()) {
            throw new SetupException("planner.islands cannot be used: " + missing);
        }
        return islands;
    }

    private String domain(int rank) {
        return fabric && topology.member(rank).hasGpu()
                ? topology.member(rank).ownGpu().fabric()
                : "";
    }

    private List<List<Integer>> grouped(IntFunction<Object> key) {
        Map<Object, List<Integer>> groups = new LinkedHashMap<>();
        for (int rank = 0; rank < topology.ranks(); rank++) {
            groups.computeIfAbsent(key.apply(rank), same -> new ArrayList<>()).add(rank);
        }
        return List.copyOf(groups.values());
    }
}
