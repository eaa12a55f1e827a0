package io.ep4j.topology;

/** How one GPU reaches the memory of another in its host, by the driver's word. The way back may differ. */
public enum GpuLink {
    /** Peer access over NVLink; also a GPU's link to itself. */
    NVLINK,
    /** Peer access over PCIe. */
    PCIE,
    /** NVLink joins the two, but the driver refuses peer access. */
    NVLINK_REFUSED,
    /** No peer access. */
    NONE,
    /** No NVLink is known, and nothing is known of peer access. */
    UNKNOWN
}
