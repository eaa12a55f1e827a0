package io.ep4j.spi;

/** A way for the proxy to move bytes between ranks. Loading a provider touches no native code. */
public interface TransportProvider {
    /** Returns the value of the config key {@code proxy.transport} that selects this provider. */
    String name();

    /** Says whether this transport can run in this process. It does not throw. */
    Availability probe();
}
