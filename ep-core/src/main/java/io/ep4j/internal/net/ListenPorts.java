package io.ep4j.internal.net;

import io.ep4j.SetupException;
import java.io.IOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.NetworkInterface;
import java.nio.channels.ServerSocketChannel;
import java.util.Collections;
import java.util.List;

/** Opens a rank's listeners where its peers can reach them. */
public final class ListenPorts {
    private static final int BACKLOG = 4096;

    private ListenPorts() {}

    /**
     * Listens on the first free port of a range.
     *
     * @param address the one that the rank advertises
     * @param range the config's {@code network.ports}; empty for any port
     */
    public static ServerSocketChannel listen(String address, List<Integer> range) {
        try {
            InetAddress advertised = InetAddress.getByName(address);
            // Behind NAT the advertised address is no interface's.
            boolean own = advertised.isLoopbackAddress() || NetworkInterface.getByInetAddress(advertised) != null;
            int last = range.isEmpty() ? 0 : Collections.max(range);
            for (int port = range.isEmpty() ? 0 : Collections.min(range); ; port++) {
                ServerSocketChannel listener = ServerSocketChannel.open();
                try {
                    return listener.bind(new InetSocketAddress(own ? advertised : null, port), BACKLOG);
                } catch (IOException e) {
                    listener.close();
                    if (port == last || !(e instanceof BindException)) {
                        throw e;
                    }
                }
            }
        } catch (IOException e) {
            throw new SetupException(
                    "cannot listen at " + address + ": " + e.getMessage() + "; check network.address and network.ports",
                    e);
        }
    }
}
