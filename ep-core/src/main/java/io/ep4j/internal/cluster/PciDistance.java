package io.ep4j.internal.cluster;

/** What lies between two PCIe devices, from nearest to farthest. The names are those of {@code nvidia-smi topo -m}. */
public enum PciDistance {
    /** At most one switch. */
    PIX,
    /** Several switches. */
    PXB,
    /** A host bridge. */
    PHB,
    /** The links between a NUMA node's host bridges. */
    NODE,
    /** The links between NUMA nodes. */
    SYS,
    UNKNOWN
}
