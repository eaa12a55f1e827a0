package io.ep4j.internal.cluster;

import io.ep4j.topology.Gpu;

/**
 * What one rank of a {@link Topology} has: its host, its GPU, its NIC settings and its providers.
 *
 * @param gpu the index of the rank's GPU in {@link Host#gpus()}, or -1 if the rank has none
 * @param address the IP address that the rank advertises
 */
public record RankResources(Host host, int gpu, String address, NicConfig nicConfig, AvailableProviders providers) {
    public boolean hasGpu() {
        return gpu >= 0;
    }

    /** Returns the UUID of the rank's GPU, or an empty string for a rank on the CPU. */
    public String gpuUuid() {
        return hasGpu() ? ownGpu().uuid() : "";
    }

    public Gpu ownGpu() {
        return host.gpus().get(gpu);
    }
}
