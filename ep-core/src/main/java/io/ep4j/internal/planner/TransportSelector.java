package io.ep4j.internal.planner;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.RankResources;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Availability;
import io.ep4j.topology.Finding;
import io.ep4j.topology.NicChoice;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** The ranks' NICs, and what can run between islands over them. */
public final class TransportSelector {
    /** The lowest compute capability that the kernels run on. */
    public static final int MIN_COMPUTE_CAPABILITY = 80;

    /** With less, UCX cannot even register its own buffers. */
    public static final long MIN_LOCKABLE_BYTES = 64L << 20;

    private final Topology topology;
    private final String asked;
    private final boolean peerTransport;
    private final PlanNotes planNotes;
    private final List<Optional<RdmaPort>> ports;
    private final List<Optional<Gid>> gids;
    private final PlanNotes nicNotes = new PlanNotes();

    TransportSelector(Topology topology, List<List<Integer>> hosts, Config config, PlanNotes planNotes) {
        this.topology = topology;
        this.planNotes = planNotes;
        asked = config.getString("proxy.transport");
        peerTransport = config.getBoolean("ibgda.peer-transport");
        ports = new ArrayList<>(Collections.nCopies(topology.ranks(), Optional.empty()));
        gids = new ArrayList<>(Collections.nCopies(topology.ranks(), Optional.empty()));
        for (List<Integer> host : hosts) {
            List<RankResources> members = host.stream().map(topology::member).toList();
            String name = members.get(0).host().name();
            List<Optional<RdmaPort>> chosen = NicAssigner.assign(members, finding -> nicNotes.add(name, finding));
            for (int i = 0; i < host.size(); i++) {
                RankResources rankResources = members.get(i);
                ports.set(host.get(i), chosen.get(i));
                gids.set(
                        host.get(i),
                        chosen.get(i)
                                .flatMap(port -> GidSelector.choose(
                                        port, rankResources.nicConfig(), finding -> nicNotes.add(name, finding))));
            }
        }
    }

    /** Says whether a host lets a process pin enough memory for RDMA. */
    public static Availability lockable(Host host) {
        return host.lockableBytes() >= MIN_LOCKABLE_BYTES
                ? Availability.yes()
                : Availability.no(
                        "the locked-memory limit is only " + Format.bytes(host.lockableBytes()),
                        "run ulimit -l unlimited, or start the container with --ulimit memlock=-1");
    }

    @Nullable
    NicChoice nic(int rank) {
        Optional<Gid> gid = gids.get(rank);
        return ports.get(rank)
                .map(port -> new NicChoice(
                        port.device(),
                        port.port(),
                        gid.map(Gid::index).orElse(-1),
                        gid.map(Gid::text).orElse(""),
                        port.bondMembers()))
                .orElse(null);
    }

    /** Says whether every rank passes a test, naming those that fail as the first does. */
    Availability everywhere(IntFunction<Availability> test) {
        for (int rank = 0; rank < topology.ranks(); rank++) {
            Availability first = test.apply(rank);
            if (!first.available()) {
                List<Integer> alike = IntStream.range(rank, topology.ranks())
                        .filter(other -> test.apply(other).equals(first))
                        .boxed()
                        .toList();
                return Availability.no("on " + Format.ranks(alike) + ", " + first.reason(), first.fix());
            }
        }
        return Availability.yes();
    }

    Availability ibgda() {
        return everywhere(rank -> {
            RankResources rankResources = topology.member(rank);
            if (peerTransport && rankResources.hasGpu()) {
                return rankResources.providers().backend("ibgda");
            }
            String driver = ports.get(rank).map(RdmaPort::driver).orElse("");
            return firstNo(
                    rankResources.host().gpuInitiatedRdma(),
                    rdma(rank),
                    driver.isEmpty() || driver.equals("mlx5")
                            ? Availability.yes()
                            : Availability.no(
                                    "the NIC's driver is " + driver + ", and IBGDA needs mlx5",
                                    "the proxy does the same job"),
                    rankResources.providers().backend("ibgda"));
        });
    }

    /** Returns what joins the islands of a host. */
    String local() {
        if (!asked.equals("auto")) {
            return named();
        }
        Availability shm = offered("shm");
        if (shm.available()) {
            planNotes.reasons.add("shm joins the islands of a host");
            return "shm";
        }
        planNotes.add(Finding.warning("tcp joins the islands of a host: " + shm.reason(), shm.fix()));
        return required("tcp");
    }

    /** Returns what joins hosts. */
    String remote() {
        if (!asked.equals("auto")) {
            boolean realHosts = topology.members().stream()
                            .map(rankResources -> rankResources.host().id())
                            .distinct()
                            .count()
                    > 1;
            if (asked.equals("shm") && realHosts) {
                throw new SetupException("proxy.transport is shm, but the ranks are on several hosts; set it to auto");
            }
            return named();
        }
        Availability ucx = firstNo(everywhere(this::rdma), offered("ucx"));
        if (ucx.available()) {
            planNotes.reasons.add("ucx joins the hosts: every rank has a usable RDMA port");
            useNics();
            return "ucx";
        }
        if (hasRdma()) {
            useNics();
            planNotes.add(Finding.warning("falling back to tcp although there is RDMA: " + ucx.reason(), ucx.fix()));
        }
        planNotes.reasons.add("tcp joins the hosts: " + ucx.reason());
        return required("tcp");
    }

    /** Passes on what choosing the NICs found; an error there ends the planning. */
    void useNics() {
        for (Finding finding : nicNotes.findings()) {
            if (finding.severity() == Finding.Severity.ERROR) {
                throw new SetupException(finding.toString());
            }
            planNotes.add(finding);
        }
        List<String> seats = IntStream.range(0, topology.ranks())
                .filter(rank -> ports.get(rank).isPresent())
                .mapToObj(rank -> "rank " + rank + " "
                        + ports.get(rank).orElseThrow().name()
                        + gids.get(rank).map(gid -> " GID " + gid.index()).orElse(""))
                .toList();
        if (!seats.isEmpty()) {
            planNotes.reasons.add("each rank takes its nearest usable NIC, or the one that network.nic-for-gpu names: "
                    + Format.joinFirst(seats, ", "));
        }
    }

    private String named() {
        planNotes.reasons.add("proxy.transport asks for " + asked);
        if (asked.equals("ucx") && hasRdma()) {
            useNics();
            Availability rdma = everywhere(this::rdma);
            if (!rdma.available()) {
                throw new SetupException("transport ucx cannot use RDMA: " + rdma);
            }
        } else if (asked.equals("tcp") && hasRdma()) {
            planNotes.add(Finding.warning("tcp is in use although there is RDMA", "set proxy.transport = auto"));
        }
        return required(asked);
    }

    private boolean hasRdma() {
        return topology.members().stream()
                .anyMatch(rankResources -> !rankResources.host().ports().isEmpty());
    }

    private Availability rdma(int rank) {
        Host host = topology.member(rank).host();
        if (ports.get(rank).isEmpty()) {
            if (host.ports().isEmpty()) {
                return Availability.no(
                        "there is no RDMA port", "if the host has one, load its driver and pass it to the container");
            }
            Availability first = new RdmaPortFilter(host, topology.member(rank).nicConfig()).status(0);
            return Availability.no(
                    "no RDMA port is usable (" + host.ports().get(0).name() + ": " + first.reason() + ")", first.fix());
        }
        RdmaPort.LinkLayer own = ports.get(rank).orElseThrow().layer();
        RdmaPort.LinkLayer first = ports.get(0).map(RdmaPort::layer).orElse(own);
        if (own != first && own != RdmaPort.LinkLayer.UNKNOWN && first != RdmaPort.LinkLayer.UNKNOWN) {
            return Availability.no("the NIC is " + own + ", but rank 0's is " + first, "set network.link-layer");
        }
        return lockable(host);
    }

    private Availability offered(String transport) {
        return everywhere(rank -> topology.member(rank).providers().transport(transport));
    }

    private String required(String transport) {
        Availability offered = offered(transport);
        if (!offered.available()) {
            throw new SetupException("transport " + transport + " is unavailable: " + offered);
        }
        return transport;
    }

    private static Availability firstNo(Availability... checks) {
        for (Availability check : checks) {
            if (!check.available()) {
                return check;
            }
        }
        return Availability.yes();
    }
}
