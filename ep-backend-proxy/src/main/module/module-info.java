/** The proxy and its transports. */
module io.ep4j.backend.proxy {
    requires io.ep4j;
    requires io.ep4j.core;
    requires org.bytedeco.javacpp;
    requires org.slf4j;

    uses io.ep4j.spi.TransportProvider;

    provides io.ep4j.spi.Backend with
            io.ep4j.internal.proxy.ProxyBackend;
    provides io.ep4j.spi.TransportProvider with
            io.ep4j.internal.proxy.shm.ShmProvider,
            io.ep4j.internal.proxy.tcp.TcpProvider,
            io.ep4j.internal.proxy.ucx.UcxProvider;
}
