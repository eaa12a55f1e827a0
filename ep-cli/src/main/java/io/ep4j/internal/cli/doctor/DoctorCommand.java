package io.ep4j.internal.cli.doctor;

import com.typesafe.config.Config;
import io.ep4j.internal.cli.common.CommonOptions;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.cli.paste.PastedHost;
import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.discovery.Environment;
import io.ep4j.internal.launch.JobInfo;
import io.ep4j.internal.launch.Launchers;
import io.ep4j.topology.Finding;
import io.ep4j.topology.GpuLink;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** {@code ep doctor}. */
@Command(name = "doctor", description = "Examines this machine, a launcher's whole job, or pasted output.")
public final class DoctorCommand implements Callable<Integer> {
    private static final int LINKS_SHOWN = 16;

    @Parameters(
            paramLabel = "FILE",
            description =
                    "One host's output of nvidia-smi topo -m, nvidia-smi topo -p2p r, ibstat, ibstatus, ibv_devinfo or show_gids; - for standard input.")
    private List<Path> files = new ArrayList<>();

    @Option(names = "--strict", description = "Exits 1 on a warning.")
    private boolean strict;

    @Mixin
    private CommonOptions common = new CommonOptions();

    /** A finding as JSON has it. */
    public record FindingJson(String severity, String message, String fix) {
        public static List<FindingJson> of(Collection<Finding> findings) {
            return findings.stream()
                    .map(one -> new FindingJson(one.severity().toString(), one.message(), one.fix()))
                    .toList();
        }
    }

    record NicJson(
            String name, @Nullable Boolean usable, @Nullable Integer gidIndex) {}

    @Override
    public Integer call() {
        Config config = Settings.load(common.groupOptions());
        if (!files.isEmpty()) {
            PastedHost pastedHost = PastedHost.read(files);
            HostReport seen = new HostReport(pastedHost.host(), pastedHost.knowsLinks(), config);
            Map<String, @Nullable Object> json = json(seen, pastedHost.knowsLinks(), pastedHost.unsupportedPairs());
            if (seen.host.survey().gpus().isEmpty()) {
                json.put("gpus", null);
            }
            print(seen, json, null);
            return status(seen.findings, false);
        }
        Environment around = Environment.current();
        HostReport seen = new HostReport(HostReport.thisMachine(around, config), true, config);
        seen.examineSoftware(around, config);
        JobInfo jobInfo =
                Launchers.detect(config).filter(found -> found.ranks() > 1).orElse(null);
        LinkMeter.JobReport jobReport = jobInfo == null
                ? null
                : LinkMeter.measure(jobInfo, common.groupOptions(), config, seen, around.scanner());
        if (jobInfo == null || jobInfo.rank() == 0) {
            Integer unsupported = seen.pairs(GpuLink.UNKNOWN).isEmpty()
                    ? Integer.valueOf(
                            seen.pairs(GpuLink.NONE, GpuLink.NVLINK_REFUSED).size())
                    : null;
            print(seen, json(seen, true, unsupported), jobReport);
        }
        // A launcher may kill rank 0 as soon as another rank fails, so only rank 0 gives the verdict.
        if (jobInfo != null && jobInfo.rank() > 0) {
            return ExitStatus.DONE;
        }
        return status(jobReport == null ? seen.findings : jobReport.findings(), true);
    }

    private int status(Collection<Finding> findings, boolean live) {
        boolean failed = findings.stream().anyMatch(finding -> switch (finding.severity()) {
            case INFO -> false;
            case WARNING -> strict;
            case ERROR -> strict || live;
        });
        return failed ? ExitStatus.FAILED : ExitStatus.DONE;
    }

    private static Map<String, @Nullable Object> json(
            HostReport seen, boolean linksKnown, @Nullable Integer unsupported) {
        List<NicJson> nics = new ArrayList<>();
        for (RdmaPort port : seen.host.ports()) {
            boolean fit = seen.rdmaPortFilter.status(nics.size()).available();
            Boolean usable = (fit && port.state() == RdmaPort.PortState.UNKNOWN) ? null : Boolean.valueOf(fit);
            nics.add(new NicJson(
                    port.name(),
                    usable,
                    seen.gids.get(nics.size()).map(Gid::index).orElse(null)));
        }
        Map<String, @Nullable Object> json = new LinkedHashMap<>();
        json.put("gpus", seen.host.survey().gpus().size());
        json.put("islands", linksKnown ? seen.islands : null);
        json.put(
                "nic_for_gpu",
                (linksKnown && seen.nics.stream().anyMatch(Optional::isPresent))
                        ? seen.nics.stream()
                                .map(nic -> nic.map(RdmaPort::name).orElse(null))
                                .toList()
                        : null);
        json.put("p2p_unsupported_pairs", unsupported);
        json.put("nics", nics);
        return json;
    }

    private void print(HostReport seen, Map<String, @Nullable Object> json, LinkMeter.@Nullable JobReport job) {
        Collection<Finding> findings = job == null ? seen.findings : job.findings();
        if (common.json()) {
            json.put("findings", FindingJson.of(findings));
            if (job != null) {
                json.put("plan", job.plan().summary());
                json.put("links", job.links());
            }
            common.printJson(json);
            return;
        }
        ReportPrinter.printHost(seen, common.out());
        if (job != null) {
            common.out().println(job.plan().summary());
            common.out().println("the slowest of " + job.links().size() + " links (--json has all):");
            job.links().stream()
                    .sorted(Comparator.comparingDouble(LinkMeter.LinkRate::gbps))
                    .limit(LINKS_SHOWN)
                    .forEach(linkRate -> common.out().println("  " + linkRate));
        }
        ReportPrinter.printFindings(findings, common.out());
        if (findings.stream().allMatch(finding -> finding.severity() == Finding.Severity.INFO)) {
            common.out().println("no warnings");
        }
    }
}
