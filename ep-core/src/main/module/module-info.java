/** The engine behind the facade. It has no public package. */
module io.ep4j.core {
    // Guice needs Guava too, but is an automatic module and so cannot ask for it.
    requires com.google.common;
    requires com.google.guice;
    requires io.ep4j;
    requires jakarta.inject;
    requires java.logging;
    requires jdk.net;
    requires org.apache.commons.io;
    requires org.slf4j;
    requires static jdk.jfr;
    requires static org.bytedeco.javacpp;

    exports io.ep4j.internal.concurrent to io.ep4j.devices, io.ep4j.backend.proxy, io.ep4j.backend.ibgda;
    exports io.ep4j.internal.discovery to io.ep4j.devices;
    exports io.ep4j.internal.monitor to io.ep4j.devices;
    exports io.ep4j.internal.natives to io.ep4j.devices, io.ep4j.backend.proxy, io.ep4j.backend.ibgda;
    exports io.ep4j.internal.net to io.ep4j.backend.proxy, io.ep4j.backend.ibgda;

    opens io.ep4j.internal.group to com.google.guice;

    uses io.ep4j.internal.monitor.NvtxRanges.Profiler;
    uses io.ep4j.spi.Backend;
    uses io.ep4j.spi.DeviceProvider;
    uses io.ep4j.spi.TransportProvider;

    provides io.ep4j.internal.engine.Engine with io.ep4j.internal.group.GroupEngine;
}
