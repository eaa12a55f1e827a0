package io.ep4j.topology;

import java.util.Locale;

/** The kind of route that a plan takes. */
public enum DataPath {
    FULL,
    PROXY,
    LOW_LATENCY;

    /** Returns the name used in config and output, such as {@code low-latency}. */
    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
