/** The facade, the SPI and the topology. The other modules add devices and backends as services. */
module io.ep4j {
    // For Guice, which is an automatic module and so cannot ask for it.
    requires com.google.common;
    requires com.google.guice;
    requires jakarta.inject;
    requires java.logging;
    requires org.apache.commons.io;
    requires org.slf4j;
    requires transitive org.jspecify;
    requires transitive typesafe.config;
    requires static jdk.jfr;
    requires static org.bytedeco.javacpp;

    exports io.ep4j;
    exports io.ep4j.spi;
    exports io.ep4j.topology;
    exports io.ep4j.internal.abi to
            io.ep4j.devices,
            io.ep4j.backend.proxy,
            io.ep4j.backend.ibgda;
    exports io.ep4j.internal.config to
            io.ep4j.backend.ibgda;
    exports io.ep4j.internal.discovery to
            io.ep4j.devices;
    exports io.ep4j.internal.monitor to
            io.ep4j.devices;
    exports io.ep4j.internal.natives to
            io.ep4j.devices,
            io.ep4j.backend.proxy,
            io.ep4j.backend.ibgda;
    exports io.ep4j.internal.protocol to
            io.ep4j.devices;
    exports io.ep4j.internal.rendezvous to
            io.ep4j.backend.proxy,
            io.ep4j.backend.ibgda;
    exports io.ep4j.internal.text to
            io.ep4j.devices,
            io.ep4j.backend.proxy,
            io.ep4j.backend.ibgda;

    opens ep4j.profiles;
    opens io.ep4j.internal.group to
            com.google.guice;

    uses io.ep4j.internal.monitor.Ranges.Profiler;
    uses io.ep4j.internal.natives.HostAccess;
    uses io.ep4j.internal.protocol.RedZones.Guard;
    uses io.ep4j.spi.Backend;
    uses io.ep4j.spi.DeviceProvider;
    uses io.ep4j.spi.TransportProvider;
}
