package io.ep4j.internal.cluster;

import io.ep4j.spi.Availability;
import io.ep4j.topology.GpuSurvey;
import java.util.List;

/**
 * A host as one process sees it. Two processes of a host may see different GPUs and NICs.
 *
 * @param machine the kernel's boot id: ranks with the same one share RAM
 * @param namespace the network namespace: memory handles travel over sockets that do not leave it
 * @param gpuNumaNodes for each GPU, its NUMA node or -1
 * @param distances for each GPU, its distance to each port
 * @param gpuInitiatedRdma whether the GPU driver lets kernels drive a NIC
 * @param lockableBytes how much memory the process may pin
 */
public record Host(
        String machine,
        String namespace,
        String name,
        GpuSurvey survey,
        List<Integer> gpuNumaNodes,
        List<RdmaPort> ports,
        List<List<PciDistance>> distances,
        Availability gpuInitiatedRdma,
        long lockableBytes) {
    public Host {
        gpuNumaNodes = List.copyOf(gpuNumaNodes);
        ports = List.copyOf(ports);
        distances = distances.stream().map(List::copyOf).toList();
        int gpus = survey.gpus().size();
        int count = ports.size();
        if (gpuNumaNodes.size() != gpus
                || distances.size() != gpus
                || distances.stream().anyMatch(row -> row.size() != count)) {
            throw new IllegalArgumentException("host " + name + " needs a NUMA node and distances for each GPU");
        }
    }

    /** Returns what the ranks of one host have in common. The name is no part of it: names repeat, and containers have their own. */
    public String id() {
        return machine + "/" + namespace;
    }

    public PciDistance distance(int gpu, int port) {
        return gpu < 0 ? PciDistance.UNKNOWN : distances.get(gpu).get(port);
    }
}
