package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.SetupException;
import io.ep4j.internal.fault.ControlMessages.ShrinkProposal;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.rendezvous.LocalRendezvous;
import io.ep4j.spi.Rendezvous;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;

/** The switchboard of ranks that are all in this JVM. It opens no socket. */
final class InProcessControlPlane implements ControlPlane {
    private record Seat(String token, int rank) {}

    private static final Map<Seat, InProcessControlPlane> OPEN = new ConcurrentHashMap<>();

    private final Seat seat;
    private final int ranks;
    private final Handler handler;
    private final Executor helpers;
    private volatile Map<String, List<Rendezvous>> hosted = Map.of();

    InProcessControlPlane(String token, int rank, int ranks, Handler handler, Executor helpers) {
        seat = new Seat(token, rank);
        this.ranks = ranks;
        this.handler = handler;
        this.helpers = helpers;
    }

    @Override
    public void connect() {
        OPEN.put(seat, this);
    }

    @Override
    public byte[] request(int peer, byte[] question, Duration patience) throws NoReplyException {
        InProcessControlPlane other = OPEN.get(new Seat(seat.token(), peer));
        if (other == null) {
            throw new NoReplyException(Fault.Kind.DIED, "has closed the group");
        }
        return other.handler.onRequest(question);
    }

    /** Each neighbour hears on a thread of its own, or the news would pass through the whole group on this stack. */
    @Override
    public void notifyNeighbours(byte[] news) {
        for (int peer : ControlPlane.neighbours(seat.rank(), ranks)) {
            InProcessControlPlane other = OPEN.get(new Seat(seat.token(), peer));
            if (other != null) {
                other.helpers.execute(() -> other.handler.onNotification(news));
            }
        }
    }

    @Override
    public ShrinkAttempt host(List<Integer> members, Duration timeout) {
        List<Rendezvous> ends = LocalRendezvous.create(members.size(), timeout);
        ShrinkProposal shrinkProposal = new ShrinkProposal(members, 0, Handshake.newSecret());
        hosted = Map.of(shrinkProposal.token(), ends);
        return new ShrinkAttempt(shrinkProposal, ends.get(0));
    }

    @Override
    public Rendezvous join(ShrinkProposal shrinkProposal, Duration timeout) {
        int leader = shrinkProposal.members().get(0);
        InProcessControlPlane other = OPEN.get(new Seat(seat.token(), leader));
        List<Rendezvous> ends = other == null ? null : other.hosted.get(shrinkProposal.token());
        if (ends == null) {
            throw new SetupException("rank " + leader + " called the meeting off");
        }
        return ends.get(shrinkProposal.members().indexOf(seat.rank()));
    }

    @Override
    public void close() {
        OPEN.remove(seat);
    }
}
