package io.ep4j.topology;

/**
 * How one GPU reaches the memory of another GPU of its host, according to the driver. The two directions may differ.
 */
public enum GpuLink {
    /** Peer access over NVLink. A GPU's link to itself also has this value. */
    NVLINK,
    /** Peer access over PCIe. */
    PCIE,
    /** NVLink joins the two GPUs, but the driver denies peer access. */
    NVLINK_REFUSED,
    /** No peer access. */
    NONE,
    /** No NVLink is known, and it is unknown whether there is peer access. */
    UNKNOWN
}
