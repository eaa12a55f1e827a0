package io.ep4j.internal.cluster;

import io.ep4j.topology.Gpu;

/**
 * One rank of a {@link Topology}.
 *
 * @param gpu its GPU's place in the host's survey, or -1 if it has none
 * @param address the IP address that it advertises
 */
public record RankResources(Host host, int gpu, String address, NicConfig nicConfig, AvailableProviders providers) {
    public boolean hasGpu() {
        return gpu >= 0;
    }

    public Gpu ownGpu() {
        return host.survey().gpus().get(gpu);
    }
}
