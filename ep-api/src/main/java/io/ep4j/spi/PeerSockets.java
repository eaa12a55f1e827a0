package io.ep4j.spi;

import io.ep4j.LibraryMade;
import java.nio.channels.SocketChannel;
import java.time.Duration;
import java.util.List;
import java.util.Map;

/**
 * Makes one authenticated TCP connection between this rank and each of its peers, for a backend or transport to use.
 *
 * <p>Both ends of each connection prove that they know the job's {@code secret}, and a token that is part of the {@link
 * #address}. What is sent after that handshake is neither encrypted nor signed. The listener honours {@code
 * network.address} and {@code network.ports}.
 *
 * <p>Open one with the {@link Factory} in the request, give its {@link #address} to every rank, and then call {@link
 * #connect} once.
 */
@LibraryMade
public interface PeerSockets extends AutoCloseable {
    /** Returns what peers need to connect to this rank. Give it only to the job's ranks. */
    byte[] address();

    /**
     * Connects to every peer while the peers do the same, and then stops listening.
     *
     * @param addresses each rank's {@link #address}, in rank order; only those of peers are read
     * @param faults is told, on the calling thread, of each peer that was not connected within the timeout
     * @return the connections by peer rank, which the caller must close. They are non-blocking, have {@code
     *     TCP_NODELAY} set, and notice a dead host in about 15 seconds
     */
    Map<Integer, SocketChannel> connect(List<byte[]> addresses, Duration timeout, NetworkBackend.FaultListener faults);

    /** Stops listening. Connections that {@link #connect} has returned stay open. Safe to call twice. */
    @Override
    void close();

    /** Opens {@link PeerSockets} for one rank of one group. */
    @LibraryMade
    interface Factory {
        /**
         * Starts to listen.
         *
         * @param peers the ranks to connect to, each of which must list this rank among its own peers
         * @throws io.ep4j.SetupException if no port can be bound
         */
        PeerSockets open(List<Integer> peers);
    }
}
