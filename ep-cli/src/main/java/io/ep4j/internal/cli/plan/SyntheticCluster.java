package io.ep4j.internal.cli.plan;

import com.typesafe.config.Config;
import io.ep4j.internal.cli.common.BadInputException;
import io.ep4j.internal.cluster.AvailableProviders;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.internal.cluster.PciDistance;
import io.ep4j.internal.cluster.RankResources;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.spi.Availability;
import io.ep4j.topology.Gpu;
import io.ep4j.topology.GpuLink;
import io.ep4j.topology.GpuSurvey;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** A cluster made of copies of model hosts. */
final class SyntheticCluster {
    private static final int MOST_RANKS = 1 << 16;

    private final NicConfig rules;
    private final @Nullable Boolean ibgda;
    private final int fabricHosts;
    private final List<RankResources> members = new ArrayList<>();
    private int hosts;

    /** Starts a cluster; {@code ibgda} overrules the models, and each {@code fabricHosts} hosts share an NVLink domain. */
    SyntheticCluster(Config config, @Nullable Boolean ibgda, int fabricHosts) {
        rules = NicConfig.of(config);
        this.ibgda = ibgda;
        this.fabricHosts = fabricHosts;
    }

    /** Adds hosts with this many ranks each; 0 means one for each GPU, or one on a host without any. */
    void add(Host model, int count, int ranks) {
        int gpus = model.survey().gpus().size();
        int each = ranks > 0 ? ranks : Math.max(1, gpus);
        if (gpus > 0 && each > gpus) {
            throw new BadInputException(
                    "asked for " + each + " GPUs a host, but the machine has " + gpus + "; lower --gpus-per-host");
        }
        if (members.size() + (long) count * each > MOST_RANKS) {
            throw new BadInputException("that makes more than " + MOST_RANKS + " ranks; lower --hosts");
        }
        if (!members.isEmpty() && members.get(0).hasGpu() != (gpus > 0)) {
            throw new BadInputException("some hosts have GPUs and some have none, but a group has one kind of device");
        }
        for (int i = 0; i < count; i++) {
            Host host = copy(model, "host" + hosts, fabricHosts > 1 ? "domain" + hosts / fabricHosts : "");
            hosts++;
            IntStream.range(0, each)
                    .forEach(rank -> members.add(
                            new RankResources(host, gpus > 0 ? rank : -1, "", rules, AvailableProviders.ALL)));
        }
    }

    Topology topology() {
        return new Topology(members.get(0).hasGpu() ? "cuda" : "cpu", members);
    }

    /** Gives a host, of which no GPU is known, some that have no known link. */
    static Host withGpus(Host host, int count) {
        GpuSurvey survey = new GpuSurvey(
                IntStream.range(0, count)
                        .mapToObj(i -> new Gpu("GPU" + i, "", i, "", 0, 0, false, "", 0))
                        .toList(),
                IntStream.range(0, count)
                        .mapToObj(from -> IntStream.range(0, count)
                                .mapToObj(to -> from == to ? GpuLink.NVLINK : GpuLink.UNKNOWN)
                                .toList())
                        .toList(),
                "",
                List.of());
        return new Host(
                host.machine(),
                "",
                host.name(),
                survey,
                Collections.nCopies(count, -1),
                host.ports(),
                unknown(count, host.ports().size()),
                host.gpuInitiatedRdma(),
                host.lockableBytes());
    }

    private Host copy(Host model, String name, String fabric) {
        GpuSurvey survey = model.survey();
        List<Gpu> gpus = survey.gpus().stream()
                .map(gpu -> new Gpu(
                        name + "/" + gpu.uuid(),
                        gpu.name(),
                        gpu.ordinal(),
                        gpu.busId(),
                        gpu.computeCapability(),
                        gpu.memoryBytes(),
                        gpu.migSlice(),
                        fabric,
                        gpu.nvlinkBytesPerSecond()))
                .toList();
        boolean yes = ibgda != null && ibgda && !gpus.isEmpty();
        // Whoever says that the hosts have IBGDA also says that they have a NIC.
        boolean implied = yes && model.ports().isEmpty();
        return new Host(
                name,
                "",
                name,
                new GpuSurvey(gpus, survey.links(), survey.driver(), survey.findings()),
                model.gpuNumaNodes(),
                implied ? List.of(RdmaPort.named("NIC0", 1)) : model.ports(),
                implied ? unknown(gpus.size(), 1) : model.distances(),
                yes
                        ? Availability.yes()
                        : ibgda == null || ibgda
                                ? model.gpuInitiatedRdma()
                                : Availability.no("--ibgda is no", "IBGDA needs mlx5 NICs and two driver options"),
                model.lockableBytes());
    }

    private static List<List<PciDistance>> unknown(int gpus, int ports) {
        return Collections.nCopies(gpus, Collections.nCopies(ports, PciDistance.UNKNOWN));
    }
}
