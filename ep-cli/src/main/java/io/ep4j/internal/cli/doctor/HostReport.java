package io.ep4j.internal.cli.doctor;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigValueFactory;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.AvailableProviders;
import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.internal.cluster.RankResources;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.discovery.Environment;
import io.ep4j.internal.planner.GidSelector;
import io.ep4j.internal.planner.IslandFinder;
import io.ep4j.internal.planner.NicAssigner;
import io.ep4j.internal.planner.RdmaPortFilter;
import io.ep4j.internal.planner.TransportSelector;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Availability;
import io.ep4j.spi.DeviceProvider;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Gpu;
import io.ep4j.topology.GpuLink;
import io.ep4j.topology.GpuSurvey;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.IntStream;

/** What the planner makes of one host with a rank on each GPU. */
public final class HostReport {
    final Host host;
    final List<List<Integer>> islands;
    final List<Optional<RdmaPort>> nics;
    final RdmaPortFilter rdmaPortFilter;
    final List<Optional<Gid>> gids = new ArrayList<>();
    final Set<Finding> findings = new LinkedHashSet<>();

    /** Examines a host; {@code linksKnown} is false for a paste that says nothing of NVLink. */
    HostReport(Host host, boolean linksKnown, Config config) {
        this.host = host;
        NicConfig rules = NicConfig.of(config);
        List<RankResources> members = IntStream.range(0, host.survey().gpus().size())
                .mapToObj(gpu -> new RankResources(host, gpu, "", rules, AvailableProviders.ALL))
                .toList();
        // These two keys speak of a job's ranks, not of a host's GPUs.
        Config own = config.withValue("simulate.hosts", ConfigValueFactory.fromIterable(List.of()))
                .withValue("planner.islands", ConfigValueFactory.fromIterable(List.of()));
        islands = linksKnown ? new IslandFinder(new Topology("cuda", members), own).islands() : List.of();
        findings.addAll(host.survey().findings());
        examineGpus();
        rdmaPortFilter = new RdmaPortFilter(host, rules);
        findings.addAll(rdmaPortFilter.findings());
        nics = NicAssigner.assign(members, findings::add);
        for (int i = 0; i < host.ports().size(); i++) {
            RdmaPort port = host.ports().get(i);
            gids.add(GidSelector.choose(
                    port, rules, rdmaPortFilter.status(i).available() ? findings::add : unused -> {}));
            if (port.layer() == RdmaPort.LinkLayer.EFA) {
                findings.add(Finding.info(
                        "there is an AWS EFA device, which the proxy drives and IBGDA cannot",
                        "use --profile aws-efa and a UCX built with EFA support"));
            }
        }
        long used = nics.stream().flatMap(Optional::stream).distinct().count();
        if (used > 0 && used < members.size()) {
            findings.add(Finding.info(
                    members.size() + " GPUs share " + Format.count(used, "NIC") + ", and so their bandwidth", ""));
        }
    }

    /** Returns this machine, with the GPUs of the first provider that has any, usable or not. */
    public static Host thisMachine(Environment around, Config config) {
        GpuSurvey survey = around.devices().stream()
                .filter(provider -> config.getString("device").equals("auto")
                        || config.getString("device").equals(provider.name()))
                .map(DeviceProvider::survey)
                .filter(found -> !found.gpus().isEmpty())
                .findFirst()
                .orElse(GpuSurvey.NONE);
        return around.scanner().scan(survey);
    }

    /** Adds what only the machine itself can tell. */
    void examineSoftware(Environment around, Config config) {
        try {
            if (around.selectDevice(config, findings::add).name().equals("cpu")
                    && host.survey().gpus().isEmpty()) {
                findings.add(Finding.info("no GPU is in use, so groups run on the CPU", ""));
            }
        } catch (SetupException e) {
            findings.add(Finding.error(Format.messageOf(e), "or set device = auto"));
        }
        if (host.ports().isEmpty()) {
            findings.add(Finding.info("there is no RDMA port, so other hosts are reached over tcp", ""));
        } else if (!rdmaPortFilter.usable().isEmpty()) {
            report(Finding.Severity.WARNING, "RDMA cannot be used: ", TransportSelector.lockable(host));
            if (config.getString("proxy.transport").matches("auto|ucx")) {
                report(
                        Finding.Severity.WARNING,
                        "RDMA cannot be used: ",
                        around.probeProviders(config, host).transport("ucx"));
            }
            if (!host.survey().gpus().isEmpty()) {
                report(Finding.Severity.INFO, "", host.gpuInitiatedRdma());
                report(
                        Finding.Severity.INFO,
                        "IBGDA cannot be used: ",
                        around.probeProviders(config, host).backend("ibgda"));
            }
        }
    }

    /** Returns the directed pairs of GPUs whose link is one of these. */
    List<String> pairs(GpuLink... kinds) {
        List<String> pairs = new ArrayList<>();
        int gpus = host.survey().gpus().size();
        for (int from = 0; from < gpus; from++) {
            for (int to = 0; to < gpus; to++) {
                if (List.of(kinds).contains(host.survey().link(from, to))) {
                    pairs.add(from + "->" + to);
                }
            }
        }
        return pairs;
    }

    private void examineGpus() {
        List<Gpu> gpus = host.survey().gpus();
        String of = " of " + gpus.size() * (gpus.size() - 1) + " directed pairs of GPUs (";
        List<String> refused = pairs(GpuLink.NVLINK_REFUSED);
        List<String> none = pairs(GpuLink.NONE);
        if (!refused.isEmpty()) {
            findings.add(Finding.warning(
                    "despite NVLink, peer access is refused for " + refused.size() + of
                            + Format.joinFirst(refused, ", ") + ")",
                    "check that nvidia-fabricmanager runs and that MIG is off"));
        }
        if (!none.isEmpty()) {
            findings.add(Finding.info(
                    "peer access is missing for " + none.size() + of + Format.joinFirst(none, ", ")
                            + "), so path full cannot span them",
                    "leave path at auto"));
        }
        if (islands.size() > 1) {
            findings.add(Finding.info(
                    "the GPUs form " + islands.size() + " islands, which the proxy joins through host memory",
                    pairs(GpuLink.PCIE, GpuLink.UNKNOWN).isEmpty()
                            ? ""
                            : "to try peer access over PCIe, use --profile pcie"));
        }
        for (Gpu gpu : gpus) {
            if (gpu.computeCapability() > 0 && gpu.computeCapability() < TransportSelector.MIN_COMPUTE_CAPABILITY) {
                findings.add(Finding.warning(
                        gpu.name() + " is too old: the kernels need sm_" + TransportSelector.MIN_COMPUTE_CAPABILITY,
                        "use another GPU, or set device = cpu"));
            }
        }
    }

    private void report(Finding.Severity severity, String lead, Availability availability) {
        if (!availability.available()) {
            findings.add(new Finding(severity, lead + availability.reason(), availability.fix()));
        }
    }
}
