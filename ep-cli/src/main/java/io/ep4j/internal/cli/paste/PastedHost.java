package io.ep4j.internal.cli.paste;

import io.ep4j.internal.cli.common.BadInputException;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.PciDistance;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.config.TextFiles;
import io.ep4j.spi.Availability;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Gpu;
import io.ep4j.topology.GpuLink;
import io.ep4j.topology.GpuSurvey;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** One host, as pasted output describes it. Text that is no tool's output is skipped; output that is cut off is an error. */
public final class PastedHost {
    /** The commands whose output this class reads. */
    public static final String TOOLS =
            "nvidia-smi topo -m, nvidia-smi topo -p2p r, ibstat, ibstatus, ibv_devinfo or show_gids";

    private static final Pattern LEGEND = Pattern.compile("(NIC\\d+): (\\S*[^\\s_])");
    private static final int MOST_PORTS = 1024;

    private final Map<String, PortBuilder> ports = new LinkedHashMap<>();
    private final Map<String, String> legend = new HashMap<>();
    private @Nullable TopoMatrix links;
    private @Nullable TopoMatrix access;
    private int understood;

    /** Reads files that all describe one host; {@code -} is standard input. */
    public static PastedHost read(List<Path> files) {
        PastedHost pastedHost = new PastedHost();
        for (Path file : files) {
            boolean piped = file.toString().equals("-");
            try {
                pastedHost.add(
                        file.toString(), piped ? TextFiles.lines(System.in, "standard input") : TextFiles.lines(file));
            } catch (IOException e) {
                throw BadInputException.cannot("read", file, e);
            }
        }
        return pastedHost;
    }

    /** Adds one file's lines. */
    public PastedHost add(String file, List<String> raw) {
        List<PasteLine> lines = PasteLine.of(file, raw);
        int before = understood;
        PortParser reader = new PortParser((device, number) -> {
            understood++;
            return ports.computeIfAbsent(device + ":" + number, same -> new PortBuilder(device, number));
        });
        PasteLine legendEnd = null;
        for (int at = 0; at < lines.size(); at++) {
            PasteLine pasteLine = lines.get(at);
            Matcher entry = LEGEND.matcher(pasteLine.text());
            if (TopoMatrix.startsAt(lines, at)) {
                TopoMatrix topoMatrix = TopoMatrix.read(lines, at);
                keep(pasteLine, topoMatrix);
                at += topoMatrix.labels().size();
            } else if (TopoMatrix.isRow(pasteLine)) {
                throw pasteLine.error("this row's table has no header above it, or one without this row's column");
            } else if (entry.matches()) {
                if (legend.containsValue(entry.group(2)) != entry.group(2).equals(legend.get(entry.group(1)))) {
                    throw pasteLine.error("the NIC legend names " + entry.group(2) + " twice");
                }
                legend.put(entry.group(1), entry.group(2));
                legendEnd = pasteLine;
            } else if (pasteLine.text().equals("NIC Legend:")) {
                legendEnd = pasteLine;
            } else {
                reader.read(pasteLine);
            }
            if (Math.max(ports.size(), legend.size()) > MOST_PORTS) {
                throw pasteLine.error("it describes over " + MOST_PORTS + " ports");
            }
        }
        reader.finish();
        for (String label : legendEnd == null ? List.<String>of() : nicLabels()) {
            if (legendEnd != null && label.matches("NIC\\d+") && !legend.containsKey(label)) {
                throw legendEnd.error("the NIC legend ends here, without " + label);
            }
        }
        if (understood == before) {
            String problem = lines.isEmpty()
                    ? " is empty"
                    : " line " + lines.get(0).number() + " onward holds nothing that ep can read";
            throw new BadInputException(file + problem + "; paste the output of " + TOOLS);
        }
        return this;
    }

    /** Returns whether it says which GPUs NVLink joins. */
    public boolean knowsLinks() {
        return links != null;
    }

    /** Returns how many directed pairs of GPUs lack peer access, if it says. */
    public @Nullable Integer unsupportedPairs() {
        return access == null
                ? null
                : (int) access.cells().stream()
                        .flatMap(List::stream)
                        .filter(cell -> !cell.matches("X|OK|U"))
                        .count();
    }

    /** Returns how many GPUs the output shows. */
    public int gpus() {
        TopoMatrix table = links != null ? links : access;
        return table == null ? 0 : table.gpus();
    }

    public Host host() {
        return hostWithGpus(gpus());
    }

    /** Returns the host with another number of GPUs: none, or one if the output shows none. */
    public Host hostWithGpus(int count) {
        List<String> columns = nicLabels().stream()
                .map(label -> legend.getOrDefault(label, label))
                .toList();
        List<RdmaPort> allPorts = portsInColumnOrder(columns);
        List<Gpu> gpus = new ArrayList<>();
        List<List<GpuLink>> gpuLinks = new ArrayList<>();
        List<List<PciDistance>> distances = new ArrayList<>();
        for (int gpu : IntStream.range(0, count).toArray()) {
            gpus.add(new Gpu("GPU" + gpu, "", gpu, "", 0, 0, false, "", 0));
            gpuLinks.add(IntStream.range(0, count).mapToObj(to -> link(gpu, to)).toList());
            distances.add(allPorts.stream()
                    .map(port -> distance(gpu, columns.indexOf(port.device())))
                    .toList());
        }
        Finding noLegend = Finding.info(
                "the paste has no NIC legend, so its NICs keep their column names",
                "paste the lines below the table too");
        List<Finding> findings = count > 0 && columns.contains("NIC0") ? List.of(noLegend) : List.of();
        GpuSurvey survey = new GpuSurvey(gpus, gpuLinks, "", findings);
        Availability ibgda = Availability.no(
                "a paste does not show IBGDA's driver options", "pass --ibgda yes if the hosts have them");
        List<Integer> numaNodes = Collections.nCopies(count, -1);
        return new Host("paste", "", "paste", survey, numaNodes, allPorts, distances, ibgda, Long.MAX_VALUE);
    }

    /** Returns the ports of the devices in the table's NIC columns, and then the ports that only other tools show. */
    private List<RdmaPort> portsInColumnOrder(List<String> columns) {
        List<RdmaPort> described =
                ports.values().stream().map(PortBuilder::port).toList();
        List<RdmaPort> all = new ArrayList<>();
        for (String device : columns) {
            List<RdmaPort> own = described.stream()
                    .filter(port -> port.device().equals(device))
                    .toList();
            all.addAll(own.isEmpty() ? List.of(RdmaPort.named(device, 1)) : own);
        }
        described.stream().filter(port -> !columns.contains(port.device())).forEach(all::add);
        return all;
    }

    private void keep(PasteLine header, TopoMatrix topoMatrix) {
        TopoMatrix same = topoMatrix.p2p() ? access : links;
        TopoMatrix other = topoMatrix.p2p() ? links : access;
        if ((same != null && !same.equals(topoMatrix)) || (other != null && other.gpus() != topoMatrix.gpus())) {
            throw header.error("this table contradicts an earlier one");
        }
        if (topoMatrix.p2p()) {
            access = topoMatrix;
        } else {
            links = topoMatrix;
        }
        understood++;
    }

    private List<String> nicLabels() {
        return links == null
                ? List.of()
                : links.labels().subList(links.gpus(), links.labels().size());
    }

    private GpuLink link(int from, int to) {
        String reach = access == null ? "U" : access.cell(from, to);
        if (from == to || (links != null && links.cell(from, to).startsWith("NV"))) {
            return reach.matches("X|OK|U") ? GpuLink.NVLINK : GpuLink.NVLINK_REFUSED;
        }
        return reach.equals("U") ? GpuLink.UNKNOWN : reach.equals("OK") ? GpuLink.PCIE : GpuLink.NONE;
    }

    private PciDistance distance(int gpu, int column) {
        String cell = links == null || column < 0 ? "" : links.cell(gpu, links.gpus() + column);
        return cell.matches("PIX|PXB|PHB|NODE|SYS")
                ? PciDistance.valueOf(cell)
                : cell.equals("SOC") ? PciDistance.SYS : PciDistance.UNKNOWN;
    }
}
