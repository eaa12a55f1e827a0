package io.ep4j.internal.discovery;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.discovery.Addresses.InterfaceAddress;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.List;
import org.junit.jupiter.api.Test;

class AddressesTest {
    @Test
    void aRealInterfaceComesBeforeDockersAndLoopback() throws UnknownHostException {
        List<InterfaceAddress> all = List.of(
                new InterfaceAddress("lo", InetAddress.getByName("127.0.0.1")),
                new InterfaceAddress("docker0", InetAddress.getByName("192.0.2.1")),
                new InterfaceAddress("eno1", InetAddress.getByName("192.0.2.2")),
                new InterfaceAddress("ib0", InetAddress.getByName("192.0.2.3")));
        assertThat(Addresses.best(all, "")).contains("192.0.2.2");
        assertThat(Addresses.best(all, "ib0")).contains("192.0.2.3");
    }
}
