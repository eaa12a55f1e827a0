package io.ep4j.internal.fault;

import com.typesafe.config.Config;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** Sets up the kind of switchboard that a group needs. */
final class ControlPlanes {
    private static final String PROCESS = Handshake.newSecret();

    record Card(String process, String token) {}

    private ControlPlanes() {}

    /** Returns this rank's, not yet connected. Every rank calls it, and all fail alike. */
    static ControlPlane open(Rendezvous rendezvous, Plan plan, Config config, ControlPlane.Handler handler) {
        int rank = rendezvous.rank();
        WatchdogExecutor watchdogExecutor = new WatchdogExecutor(rank);
        List<Card> cards =
                rendezvous
                        .allGather(RecordCodec.encode(new Card(PROCESS, rank == 0 ? Handshake.newSecret() : "")))
                        .stream()
                        .map(bytes -> RecordCodec.decode(bytes, Card.class))
                        .toList();
        String token = cards.get(0).token();
        if (cards.stream().allMatch(card -> card.process().equals(PROCESS))) {
            return new InProcessControlPlane(token, rank, plan.ranks(), handler, watchdogExecutor);
        }
        List<String> addresses = plan.sites().stream().map(Site::address).toList();
        List<Integer> range = config.getIntList("network.ports");
        List<Porter> own = new ArrayList<>(1);
        try {
            List<byte[]> replies = rendezvous.agree("listen for its peers' questions", () -> {
                own.add(new Porter(addresses.get(rank), range, plan.ranks(), watchdogExecutor));
                return ByteBuffer.allocate(Integer.BYTES)
                        .putInt(own.get(0).port())
                        .array();
            });
            List<Integer> ports = replies.stream()
                    .map(bytes -> ByteBuffer.wrap(bytes).getInt())
                    .toList();
            return new TcpControlPlane(
                    rank,
                    new TcpControlPlane.Directory(addresses, ports, config.getString("secret"), token, range),
                    own.get(0),
                    handler,
                    watchdogExecutor);
        } catch (RuntimeException e) {
            own.forEach(Porter::close);
            throw e;
        }
    }
}
