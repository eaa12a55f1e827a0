package io.ep4j.internal.discovery;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.discovery.Addresses.Bound;
import java.net.InetAddress;
import java.net.UnknownHostException;
import java.util.List;
import org.junit.jupiter.api.Test;

class AddressesTest {
    @Test
    void aRealInterfaceComesBeforeDockersAndLoopback() throws UnknownHostException {
        List<Bound> all = List.of(
                new Bound("lo", InetAddress.getByName("127.0.0.1")),
                new Bound("docker0", InetAddress.getByName("192.0.2.1")),
                new Bound("eno1", InetAddress.getByName("192.0.2.2")),
                new Bound("ib0", InetAddress.getByName("192.0.2.3")));
        assertThat(Addresses.best(all, "")).contains("192.0.2.2");
        assertThat(Addresses.best(all, "ib0")).contains("192.0.2.3");
    }
}
