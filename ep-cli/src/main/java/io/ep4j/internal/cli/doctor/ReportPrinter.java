package io.ep4j.internal.cli.doctor;

import io.ep4j.internal.cluster.PciDistance;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.text.Format;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Gpu;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;

/** Draws a host's GPUs, islands and NICs, and lists findings, for people. */
public final class ReportPrinter {
    private ReportPrinter() {}

    static void printHost(HostReport seen, PrintWriter out) {
        List<Gpu> gpus = seen.host.survey().gpus();
        for (int island = 0; island < seen.islands.size(); island++) {
            out.println("island " + island);
            List<Integer> members = seen.islands.get(island);
            for (int index : members) {
                Gpu gpu = gpus.get(index);
                List<String> facts = new ArrayList<>();
                if (!gpu.name().isEmpty()) {
                    facts.addAll(List.of(
                            gpu.name(), "sm_" + gpu.computeCapability(), Format.bytes(gpu.memoryBytes()), gpu.uuid()));
                }
                int numa = seen.host.gpuNumaNodes().get(index);
                facts.add(numa < 0 ? "" : "NUMA " + numa);
                facts.add(gpu.fabric().isEmpty() ? "" : "NVLink domain " + gpu.fabric());
                facts.add(gpu.ordinal() < 0 ? "hidden from this process" : "");
                String nic = seen.nics
                        .get(index)
                        .map(port -> {
                            PciDistance pciDistance =
                                    seen.host.distance(index, seen.host.ports().indexOf(port));
                            return " --" + (pciDistance == PciDistance.UNKNOWN ? "" : pciDistance.name()) + "-- "
                                    + port.name();
                        })
                        .orElse("");
                out.println((index == members.get(members.size() - 1) ? "  `- " : "  |- ") + "GPU " + index + nic
                        + joined(facts));
            }
        }
        if (seen.islands.isEmpty() && !gpus.isEmpty()) {
            out.println(Format.count(gpus.size(), "GPU") + "; their islands need the output of nvidia-smi topo -m");
        }
        if (!seen.host.survey().driver().isEmpty()) {
            out.println("GPU driver " + seen.host.survey().driver());
        }
        for (int i = 0; i < seen.host.ports().size(); i++) {
            RdmaPort port = seen.host.ports().get(i);
            out.println("NIC " + port.name()
                    + joined(List.of(
                            port.layer() == RdmaPort.LinkLayer.UNKNOWN
                                    ? ""
                                    : port.layer().toString(),
                            port.state() == RdmaPort.PortState.UNKNOWN
                                    ? ""
                                    : port.state().name().toLowerCase(Locale.ROOT),
                            port.megabitsPerSecond() == 0 ? "" : port.rate(),
                            port.bondMembers() > 1 ? "bond of " + port.bondMembers() : "",
                            port.numaNode() < 0 ? "" : "NUMA " + port.numaNode(),
                            seen.gids.get(i).map(gid -> "GID " + gid).orElse(""),
                            seen.rdmaPortFilter.status(i).available() ? "" : "not used")));
        }
    }

    /** Lists findings, the gravest first. */
    public static void printFindings(Collection<Finding> findings, PrintWriter out) {
        findings.stream()
                .sorted(Comparator.comparing(Finding::severity).reversed())
                .forEach(finding -> {
                    out.println(finding.severity() + ": " + finding.message());
                    if (!finding.fix().isEmpty()) {
                        out.println("  fix: " + finding.fix());
                    }
                });
    }

    private static String joined(List<String> facts) {
        List<String> known = facts.stream().filter(fact -> !fact.isEmpty()).toList();
        return known.isEmpty() ? "" : ": " + String.join(", ", known);
    }
}
