package io.ep4j.internal.planner;

import com.typesafe.config.Config;
import io.ep4j.DeviceId;
import io.ep4j.GroupSpec;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.RankResources;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Availability;
import io.ep4j.topology.DataPath;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.IntStream;

/** Chooses a group's islands, path, backends and transports. It reads nothing but its arguments. */
public final class Planner {
    private static final String NONE = "none";
    private static final String PROXY = "proxy";
    private static final String IBGDA = "ibgda";

    private final Topology topology;
    private final GroupSpec spec;
    private final Config config;
    private final String asked;
    private final PlanNotes planNotes = new PlanNotes();
    private final IslandFinder islandFinder;
    private final TransportSelector transportSelector;

    private Planner(Topology topology, GroupSpec spec, Config config) {
        this.topology = topology;
        this.spec = spec;
        this.config = config;
        asked = config.getString("path");
        islandFinder = new IslandFinder(topology, config);
        transportSelector = new TransportSelector(topology, islandFinder.hosts(), config, planNotes);
    }

    /**
     * Returns the plan.
     *
     * @param config the config below {@code ep4j}
     * @throws SetupException if something that was asked for by name cannot run
     */
    public static Plan plan(Topology topology, GroupSpec spec, Config config) {
        return new Planner(topology, spec, config).plan(Availability.yes());
    }

    /** Returns the plan of a group that has tried to start IBGDA, with this result. */
    public static Plan plan(Topology topology, GroupSpec spec, Config config, Availability started) {
        return new Planner(topology, spec, config).plan(started);
    }

    private Plan plan(Availability started) {
        List<List<Integer>> islands = islands();
        String wanted = config.getString("network.backend");
        if (!List.of("auto", PROXY, IBGDA).contains(wanted)) {
            return planOn(wanted, islands, started);
        }
        Availability ibgda = wanted.equals(PROXY)
                ? Availability.no("network.backend is proxy", "set it to auto")
                : started.available() ? transportSelector.ibgda() : started;
        if (wanted.equals(IBGDA) && islands.size() > 1 && (!ibgda.available() || asked.equals(PROXY))) {
            throw new SetupException(
                    "network.backend is ibgda, but " + (ibgda.available() ? "path is proxy; set one to auto" : ibgda));
        }
        DataPath path = path(islands, ibgda, wanted.equals(IBGDA));
        String backend = NONE;
        String decode = NONE;
        if (islands.size() > 1) {
            backend = path != DataPath.PROXY && ibgda.available() ? IBGDA : PROXY;
            if (path == DataPath.LOW_LATENCY || spec.maxDecodeTokens() > 0) {
                // A group has one staging, and so one network for both protocols.
                decode = backend;
                planNotes.reasons.add("the low-latency protocol runs over " + decode
                        + (!ibgda.available()
                                ? ", for want of IBGDA: " + ibgda
                                : backend.equals(PROXY)
                                        ? ", as a group has one network; path = auto takes IBGDA"
                                        : ""));
            }
        }
        return wire(path, islands, backend, decode);
    }

    /** Plans for a backend from another jar, which takes IBGDA's place and runs or fails. */
    private Plan planOn(String backend, List<List<Integer>> islands, Availability started) {
        Availability found = started.available()
                ? transportSelector.everywhere(
                        rank -> topology.member(rank).providers().backend(backend))
                : started;
        if (!found.available() || asked.equals(PROXY)) {
            throw new SetupException("network.backend is " + backend + ", but "
                    + (found.available()
                            ? "path is proxy; set one to auto"
                            : found + ", or take auto, proxy or ibgda"));
        }
        DataPath path = path(islands, found, true);
        String between = islands.size() > 1 ? backend : NONE;
        return wire(
                path, islands, between, path == DataPath.LOW_LATENCY || spec.maxDecodeTokens() > 0 ? between : NONE);
    }

    /** Returns each rank's default budget. */
    private int[] sms(List<List<Integer>> islands) {
        int[] sms = new int[topology.ranks()];
        if (topology.deviceKind().equals(DeviceId.CPU.kind())
                || !topology.members().stream().allMatch(RankResources::hasGpu)) {
            return sms;
        }
        for (List<Integer> island : islands) {
            int nvlinked = islandFinder.nvlinkedGpus(island);
            boolean overPcie = nvlinked == 0 && island.size() > 1;
            for (int rank : island) {
                long rate = topology.member(rank).ownGpu().nvlinkBytesPerSecond();
                sms[rank] = LinkBudget.sms(nvlinked > 1, rate, overPcie || islands.size() > 1);
            }
        }
        if (config.getInt("sms") == 0) {
            planNotes.reasons.add("a throughput call takes up to "
                    + Arrays.stream(sms).max().orElseThrow() + " SMs, by the rates of the links");
        }
        return sms;
    }

    private Plan wire(DataPath path, List<List<Integer>> islands, String backend, String decode) {
        int[] islandOf = new int[topology.ranks()];
        IntStream.range(0, islands.size()).forEach(i -> islands.get(i).forEach(rank -> islandOf[rank] = i));
        boolean split = islandFinder.hosts().stream()
                .anyMatch(host -> host.stream().anyMatch(rank -> islandOf[rank] != islandOf[host.get(0)]));
        boolean across = islands.size() > 1 && islandFinder.hosts().size() > 1;
        String local = split ? backend : NONE;
        String remote = across ? backend : NONE;
        if (backend.equals(PROXY)) {
            Availability proxy = transportSelector.everywhere(
                    rank -> topology.member(rank).providers().backend(PROXY));
            if (!proxy.available()) {
                throw new SetupException(
                        "the group has " + islands.size() + " islands, which need the proxy: " + proxy);
            }
            local = split ? transportSelector.local() : NONE;
            remote = across ? transportSelector.remote() : NONE;
        } else if (!backend.equals(NONE)) {
            transportSelector.useNics();
        }
        int[] sms = sms(islands);
        List<Site> sites = new ArrayList<>();
        for (RankResources rankResources : topology.members()) {
            int rank = sites.size();
            sites.add(new Site(
                    islandFinder.hostOf(rank),
                    rankResources.host().name(),
                    rankResources.address(),
                    transportSelector.nic(rank),
                    sms[rank]));
            rankResources
                    .host()
                    .survey()
                    .findings()
                    .forEach(finding -> planNotes.add(rankResources.host().name(), finding));
        }
        return new Plan(
                path,
                islands,
                sites,
                backend,
                decode,
                local,
                remote,
                planNotes.reasons.stream().distinct().toList(),
                planNotes.findings());
    }

    private List<List<Integer>> islands() {
        List<List<Integer>> alone =
                IntStream.range(0, topology.ranks()).mapToObj(List::of).toList();
        List<List<Integer>> islands = islandFinder.islands();
        Availability peers = transportSelector.everywhere(
                rank -> topology.member(rank).providers().backend("nvlink"));
        if (!peers.available() && islands.size() < topology.ranks()) {
            if (asked.equals("full")) {
                throw new SetupException("path full needs peer memory, but " + peers);
            }
            planNotes.add(Finding.warning("every rank is an island of its own: " + peers.reason(), peers.fix()));
            return alone;
        }
        if (asked.equals(PROXY) && islands.size() == 1) {
            planNotes.reasons.add("path proxy on what would be one island puts every rank in an island of its own");
            return alone;
        }
        String source = config.getList("planner.islands").isEmpty() ? "peer memory joins " : "planner.islands joins ";
        planNotes.reasons.add(
                islands.size() == topology.ranks() && islands.size() > 1
                        ? "no two ranks have peer memory, so each is an island"
                        : source
                                + Format.joinFirst(
                                        islands.stream().map(Format::ranks).toList(), "; "));
        islandFinder.explain(planNotes);
        return islands;
    }

    private DataPath path(List<List<Integer>> islands, Availability ibgda, boolean ibgdaAsked) {
        if (!asked.equals("auto")) {
            if (asked.equals("full") && islands.size() > 1) {
                requireFull(ibgda);
            }
            DataPath path =
                    asked.equals("full") ? DataPath.FULL : asked.equals(PROXY) ? DataPath.PROXY : DataPath.LOW_LATENCY;
            return because(path, "it was asked for");
        }
        int threshold = config.getInt("planner.low-latency-max-tokens");
        if (spec.maxTokens() <= threshold) {
            return because(
                    DataPath.LOW_LATENCY,
                    "maxTokens is " + spec.maxTokens() + ", within planner.low-latency-max-tokens (" + threshold + ")");
        }
        if (islands.size() == 1) {
            return because(DataPath.FULL, "all ranks are in one island");
        }
        int least = config.getInt("planner.full-min-island");
        int smallest =
                islands.stream().mapToInt(islandFinder::nvlinkedGpus).min().orElseThrow();
        if (smallest < least && !ibgdaAsked) {
            // The throughput protocol is the same on either network, while every decode step would wait for a proxy.
            if (spec.maxDecodeTokens() > 0 && ibgda.available()) {
                return because(
                        DataPath.FULL,
                        "the group also decodes, every rank has IBGDA, and both protocols share one network"
                                + " (network.backend = proxy gives both the proxy)");
            }
            return because(
                    DataPath.PROXY,
                    smallest == 0
                            ? "there are several islands, and not all are of NVLinked GPUs"
                            : "an island has only " + Format.count(smallest, "GPU")
                                    + ", under planner.full-min-island (" + least + ")");
        }
        return ibgda.available()
                ? because(
                        DataPath.FULL,
                        ibgdaAsked
                                ? "network.backend asks for " + config.getString("network.backend")
                                : "every island has " + least + " or more NVLinked GPUs, and every rank has IBGDA")
                : because(DataPath.PROXY, "not every rank has IBGDA: " + ibgda);
    }

    private void requireFull(Availability ibgda) {
        String missing = islandFinder.missing(islandFinder.hosts());
        if (!missing.isEmpty()) {
            throw new SetupException("path full was asked for, but " + missing + "; or set path = auto");
        }
        if (!ibgda.available()) {
            throw new SetupException("path full was asked for, which needs IBGDA between islands, but " + ibgda
                    + "; or set path = auto, which takes the proxy");
        }
    }

    private DataPath because(DataPath path, String reason) {
        planNotes.reasons.add(0, "path " + path + ", as " + reason);
        return path;
    }
}
