package io.ep4j.internal.cli.plan;

import com.typesafe.config.Config;
import io.ep4j.Footprint;
import io.ep4j.GroupSpec;
import io.ep4j.internal.cli.common.BadInputException;
import io.ep4j.internal.cli.common.CommonOptions;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.cli.doctor.DoctorCommand.FindingJson;
import io.ep4j.internal.cli.doctor.HostReport;
import io.ep4j.internal.cli.doctor.ReportPrinter;
import io.ep4j.internal.cli.paste.PastedHost;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.discovery.Environment;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.planner.Planner;
import io.ep4j.internal.text.Format;
import io.ep4j.topology.NicChoice;
import io.ep4j.topology.Plan;
import java.io.PrintWriter;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** {@code ep plan}. */
@Command(name = "plan", description = "Prints the plan for a cluster, without touching it.")
public final class PlanCommand implements Callable<Integer> {
    private static final Pattern KIND = Pattern.compile("([1-9]\\d{0,5})(?:x([1-9]\\d{0,3}))?(?:=(.+))?");
    private static final int SHOWN = 8;

    enum Answer {
        YES,
        NO
    }

    @Option(
            names = "--machine",
            paramLabel = "FILE",
            description = "One host's pasted output. Repeatable. Default: this machine.")
    private List<Path> machine = new ArrayList<>();

    @Option(
            names = "--hosts",
            paramLabel = "N",
            description = "How many such hosts. Default: 1, or none with --add-hosts alone.")
    private @Nullable Integer hosts;

    @Option(names = "--gpus-per-host", paramLabel = "N", description = "The ranks on each. Default: one for each GPU.")
    private @Nullable Integer gpusPerHost;

    @Option(
            names = "--add-hosts",
            paramLabel = "N[xGPUS][=FILE,...]",
            description = "Adds N hosts of another size, or of the kind in these files. Repeatable.")
    private List<String> kinds = new ArrayList<>();

    @Option(
            names = "--fabric-hosts",
            paramLabel = "N",
            description = "How many hosts share an NVLink domain. Default: 1.")
    private int fabricHosts = 1;

    @Option(
            names = "--ibgda",
            paramLabel = "yes|no",
            description = "Whether the hosts have IBGDA. Default: as found; no for a paste.")
    private @Nullable Answer ibgda;

    @Option(names = "--experts", paramLabel = "N", description = "Default: 256.")
    private int experts = 256;

    @Option(names = "--top-k", paramLabel = "N", description = "Default: 8.")
    private int topK = 8;

    @Option(names = "--hidden", paramLabel = "N", description = "Default: 7168.")
    private int hidden = 7168;

    @Option(names = "--max-tokens", paramLabel = "N", description = "Default: 4096.")
    private int maxTokens = 4096;

    @Option(
            names = "--max-decode-tokens",
            paramLabel = "N",
            description = "Adds the low-latency protocol, for this many.")
    private int maxDecodeTokens;

    @Mixin
    private CommonOptions common = new CommonOptions();

    record Json(
            String path,
            int ranks,
            List<List<Integer>> islands,
            String network,
            String decodeBackend,
            long windowBytes,
            List<String> reasons,
            List<FindingJson> findings) {}

    @Override
    public Integer call() {
        Config config = Settings.load(common.groupOptions());
        GroupSpec spec = GroupSpec.builder()
                .experts(experts)
                .topK(topK)
                .hidden(hidden)
                .maxTokens(maxTokens)
                .maxDecodeTokens(maxDecodeTokens)
                .build();
        Topology topology = cluster(config);
        Plan plan = Planner.plan(topology, spec, config);
        Footprint footprint = GroupLayout.of(spec, plan.path(), plan.islands(), topology.deviceKind(), config)
                .footprint();
        if (common.json()) {
            common.printJson(new Json(
                    plan.path().toString(),
                    plan.ranks(),
                    plan.islands(),
                    plan.network(),
                    plan.decodeBackend(),
                    footprint.totalBytes(),
                    plan.reasons(),
                    FindingJson.of(plan.findings())));
            return ExitStatus.DONE;
        }
        PrintWriter out = common.out();
        out.println(plan.summary());
        draw(plan, topology, out);
        out.println("memory a rank: " + Format.bytes(footprint.totalBytes()) + ", of which staging "
                + Format.bytes(footprint.stagingBytes()));
        plan.reasons().forEach(reason -> out.println("- " + reason));
        ReportPrinter.printFindings(plan.findings(), out);
        return ExitStatus.DONE;
    }

    private Topology cluster(Config config) {
        SyntheticCluster cluster = new SyntheticCluster(
                config,
                ibgda == null ? null : Boolean.valueOf(ibgda == Answer.YES),
                positive("--fabric-hosts", fabricHosts));
        int ranks = gpusPerHost == null ? 0 : positive("--gpus-per-host", gpusPerHost);
        if (hosts != null || kinds.isEmpty()) {
            cluster.add(model(machine, ranks, config), hosts == null ? 1 : positive("--hosts", hosts), ranks);
        }
        for (String kind : kinds) {
            Matcher parts = KIND.matcher(kind);
            if (!parts.matches()) {
                throw new BadInputException("--add-hosts is '" + kind + "'; write 2, 2x4, or 2x4=topo.txt,ibstat.txt");
            }
            int own = parts.group(2) == null ? ranks : Integer.parseInt(parts.group(2));
            List<Path> files = parts.group(3) == null
                    ? machine
                    : Arrays.stream(parts.group(3).split(",")).map(Path::of).toList();
            cluster.add(model(files, own, config), Integer.parseInt(parts.group(1)), own);
        }
        return cluster.topology();
    }

    private static Host model(List<Path> files, int ranks, Config config) {
        if (files.isEmpty()) {
            return HostReport.thisMachine(Environment.current(), config);
        }
        Host host = PastedHost.read(files).host();
        if (config.getString("device").equals("cpu")) {
            return SyntheticCluster.withGpus(host, 0);
        }
        if (host.survey().gpus().isEmpty() && ranks != 1) {
            throw new BadInputException("no GPU is in " + Format.joinFirst(files, ", ")
                    + "; add the output of nvidia-smi topo -m, or pass --gpus-per-host 1 or --profile cpu");
        }
        return host.survey().gpus().isEmpty() ? SyntheticCluster.withGpus(host, 1) : host;
    }

    private static void draw(Plan plan, Topology topology, PrintWriter out) {
        for (int island = 0; island < Math.min(SHOWN, plan.islands().size()); island++) {
            List<Integer> ranks = plan.islands().get(island);
            out.println("island " + island + ": " + Format.ranks(ranks));
            for (int i = 0; i < Math.min(SHOWN, ranks.size()); i++) {
                int rank = ranks.get(i);
                NicChoice nic = plan.sites().get(rank).nic();
                out.println((i + 1 == ranks.size() ? "  `- " : "  |- ") + "rank " + rank + ": "
                        + plan.sites().get(rank).hostName()
                        + (topology.member(rank).hasGpu()
                                ? " GPU " + topology.member(rank).gpu()
                                : " CPU")
                        + (nic == null
                                ? ""
                                : " -- " + nic.device() + (nic.gidIndex() < 0 ? "" : " GID " + nic.gidIndex())));
            }
            if (ranks.size() > SHOWN) {
                out.println("  `- and " + (ranks.size() - SHOWN) + " more");
            }
        }
        if (plan.islands().size() > SHOWN) {
            out.println("and " + (plan.islands().size() - SHOWN) + " more islands");
        }
    }

    private static int positive(String option, int value) {
        if (value < 1) {
            throw new BadInputException(option + " is " + value + "; set it to 1 or more");
        }
        return value;
    }
}
