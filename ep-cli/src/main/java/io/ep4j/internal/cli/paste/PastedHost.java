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

/**
 * One host, as the pasted output of diagnostic tools describes it. Text that is not output of a known tool is skipped.
 * Output that is cut off or contradicts itself is an error.
 */
public final class PastedHost {
    /** The commands whose output this class reads. */
    public static final String TOOLS =
            "nvidia-smi topo -m, nvidia-smi topo -p2p r, ibstat, ibstatus, ibv_devinfo or show_gids";

    private static final Pattern LEGEND = Pattern.compile("(NIC\\d+): (\\S*[^\\s_])");
    private static final int MAX_PORTS = 1024;

    private final Map<String, PortBuilder> ports = new LinkedHashMap<>();

    /** The device that each NIC column stands for, such as {@code mlx5_0} for {@code NIC0}. */
    private final Map<String, String> legend = new HashMap<>();

    /** The table of {@code nvidia-smi topo -m}. */
    private @Nullable TopoMatrix links;

    /**
     * The table of {@code nvidia-smi topo -p2p r}. Its cells are X for the GPU itself, OK, U for unknown, or an error.
     */
    private @Nullable TopoMatrix access;

    /** Counts the tables and ports that have been read, to detect a file that adds nothing. */
    private int partsRead;

    /** Reads files that all describe one host; {@code -} is standard input. */
    public static PastedHost read(List<Path> files) {
        PastedHost paste = new PastedHost();
        for (Path file : files) {
            boolean piped = file.toString().equals("-");
            try {
                paste.add(
                        file.toString(), piped ? TextFiles.lines(System.in, "standard input") : TextFiles.lines(file));
            } catch (IOException e) {
                throw BadInputException.cannot("read", file, e);
            }
        }
        return paste;
    }

    /** Adds one file's lines. */
    public PastedHost add(String file, List<String> raw) {
        List<PasteLine> lines = PasteLine.of(file, raw);
        int before = partsRead;
        PortParser parser = new PortParser((device, number) -> {
            partsRead++;
            return ports.computeIfAbsent(device + ":" + number, same -> new PortBuilder(device, number));
        });
        PasteLine legendEnd = null;
        for (int at = 0; at < lines.size(); at++) {
            PasteLine line = lines.get(at);
            Matcher entry = LEGEND.matcher(line.text());
            if (TopoMatrix.startsAt(lines, at)) {
                TopoMatrix table = TopoMatrix.read(lines, at);
                addTable(line, table);
                at += table.labels().size();
            } else if (TopoMatrix.isRow(line)) {
                throw line.error("this row has no header above it, or the header has no column for it");
            } else if (entry.matches()) {
                if (legend.containsValue(entry.group(2)) != entry.group(2).equals(legend.get(entry.group(1)))) {
                    throw line.error("the NIC legend names " + entry.group(2) + " twice");
                }
                legend.put(entry.group(1), entry.group(2));
                legendEnd = line;
            } else if (line.text().equals("NIC Legend:")) {
                legendEnd = line;
            } else {
                parser.read(line);
            }
            if (Math.max(ports.size(), legend.size()) > MAX_PORTS) {
                throw line.error("the output describes over " + MAX_PORTS + " ports");
            }
        }
        parser.finish();
        for (String label : nicLabels()) {
            if (legendEnd != null && label.matches("NIC\\d+") && !legend.containsKey(label)) {
                throw legendEnd.error("the NIC legend ends here, without " + label);
            }
        }
        if (partsRead == before) {
            String problem = lines.isEmpty()
                    ? " is empty"
                    : " line " + lines.get(0).number() + " onward holds nothing that ep can read";
            throw new BadInputException(file + problem + "; paste the output of " + TOOLS);
        }
        return this;
    }

    /** Returns whether the output shows which GPUs NVLink joins. */
    public boolean knowsLinks() {
        return links != null;
    }

    /** Returns how many directed pairs of GPUs lack peer access, or null if the output does not show that. */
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

    /**
     * Returns the host with a given number of GPUs: the number that the output shows, none, or one if the output shows
     * none.
     */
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

    private void addTable(PasteLine header, TopoMatrix table) {
        TopoMatrix same = table.p2p() ? access : links;
        TopoMatrix other = table.p2p() ? links : access;
        if ((same != null && !same.equals(table)) || (other != null && other.gpus() != table.gpus())) {
            throw header.error("this table contradicts an earlier one");
        }
        if (table.p2p()) {
            access = table;
        } else {
            links = table;
        }
        partsRead++;
    }

    private List<String> nicLabels() {
        return links == null
                ? List.of()
                : links.labels().subList(links.gpus(), links.labels().size());
    }

    private GpuLink link(int from, int to) {
        String peerAccess = access == null ? "U" : access.cell(from, to);
        if (from == to || (links != null && links.cell(from, to).startsWith("NV"))) {
            return peerAccess.matches("X|OK|U") ? GpuLink.NVLINK : GpuLink.NVLINK_REFUSED;
        }
        return peerAccess.equals("U") ? GpuLink.UNKNOWN : peerAccess.equals("OK") ? GpuLink.PCIE : GpuLink.NONE;
    }

    private PciDistance distance(int gpu, int column) {
        String cell = links == null || column < 0 ? "" : links.cell(gpu, links.gpus() + column);
        return cell.matches("PIX|PXB|PHB|NODE|SYS")
                ? PciDistance.valueOf(cell)
                : cell.equals("SOC") ? PciDistance.SYS : PciDistance.UNKNOWN;
    }
}
