package io.ep4j.internal.discovery;

import com.typesafe.config.Config;
import io.ep4j.BadConfigException;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.Gid;
import io.ep4j.internal.config.Settings;
import java.net.Inet4Address;
import java.net.InetAddress;
import java.net.NetworkInterface;
import java.net.SocketException;
import java.net.UnknownHostException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Chooses the IP address that a rank advertises. */
public final class Addresses {
    /** What ranks of one host use. */
    public static final String LOOPBACK = "127.0.0.1";

    private Addresses() {}

    /** One address of an interface that is up. */
    record InterfaceAddress(String netdev, InetAddress address) {}

    /**
     * Returns the configured address; else the one that routes to the coordinator; else the default route's.
     *
     * @param routed this end of the connection to the coordinator, if there is one
     */
    public static String choose(Config config, @Nullable InetAddress routed, HostScanner scanner) {
        String address = config.getString("network.address");
        String netdev = config.getString("network.interface");
        if (!address.isEmpty()) {
            try {
                return text(InetAddress.getByName(address));
            } catch (UnknownHostException e) {
                throw new BadConfigException(
                        Settings.source(config, "network.address") + ": network.address is '" + address
                                + "', which is no IP address or known name",
                        e);
            }
        }
        if (netdev.isEmpty()) {
            return routed != null
                    ? text(routed)
                    : best(bound(), scanner.defaultInterface()).orElse(LOOPBACK);
        }
        List<InterfaceAddress> all = bound();
        return best(
                        all.stream()
                                .filter(interfaceAddress ->
                                        interfaceAddress.netdev().equals(netdev))
                                .toList(),
                        netdev)
                .orElseThrow(() -> new BadConfigException(Settings.source(config, "network.interface")
                        + ": network.interface is '" + netdev + "', but those that are up and have an address are "
                        + all.stream()
                                .map(InterfaceAddress::netdev)
                                .distinct()
                                .sorted()
                                .toList()));
    }

    /** Returns the interface that has an address, or empty. */
    public static String interfaceOf(String address) {
        return bound().stream()
                .filter(interfaceAddress -> text(interfaceAddress.address()).equals(address))
                .map(InterfaceAddress::netdev)
                .findFirst()
                .orElse("");
    }

    public static boolean isLoopback(String address) {
        return address.startsWith("127.") || address.equals("0:0:0:0:0:0:0:1");
    }

    /** Returns an address without its scope, which means nothing on another host. */
    public static String text(InetAddress address) {
        return address.getHostAddress().replaceFirst("%.*", "");
    }

    static Optional<String> best(List<InterfaceAddress> candidates, String preferred) {
        return candidates.stream()
                .min(Comparator.<InterfaceAddress, Boolean>comparing(
                                interfaceAddress -> interfaceAddress.address().isLoopbackAddress())
                        .thenComparing(
                                interfaceAddress -> !interfaceAddress.netdev().equals(preferred))
                        .thenComparing(interfaceAddress -> Gid.isOverlayName(interfaceAddress.netdev()))
                        .thenComparing(interfaceAddress -> !(interfaceAddress.address() instanceof Inet4Address))
                        .thenComparing(InterfaceAddress::netdev))
                .map(interfaceAddress -> text(interfaceAddress.address()));
    }

    private static List<InterfaceAddress> bound() {
        List<InterfaceAddress> all = new ArrayList<>();
        try {
            for (NetworkInterface netdev : Collections.list(NetworkInterface.getNetworkInterfaces())) {
                if (netdev.isUp()) {
                    netdev.inetAddresses()
                            .filter(address -> !address.isLinkLocalAddress())
                            .forEach(address -> all.add(new InterfaceAddress(netdev.getName(), address)));
                }
            }
        } catch (SocketException e) {
            throw new SetupException("cannot list the network interfaces (" + e + "); set network.address", e);
        }
        return all;
    }
}
