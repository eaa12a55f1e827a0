package io.ep4j.topology;

import java.util.Locale;

/** The path that a plan takes: which protocol the group uses, and which kind of backend joins its islands. */
public enum DataPath {
    /**
     * The throughput protocol. The group is one island, or a GPU-initiated backend or a backend that the config names
     * joins the islands.
     */
    FULL,

    /** The throughput protocol. A backend that a CPU thread drives joins the islands. */
    PROXY,

    /** The low-latency protocol, for small batches. */
    LOW_LATENCY;

    /** Returns the name used in config and output, such as {@code low-latency}. */
    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
