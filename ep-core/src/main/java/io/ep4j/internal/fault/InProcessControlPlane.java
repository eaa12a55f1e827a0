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

/** The control plane of a group whose ranks are all in this JVM. It opens no socket. */
final class InProcessControlPlane implements ControlPlane {
    private record Key(String token, int rank) {}

    private static final Map<Key, InProcessControlPlane> OPEN = new ConcurrentHashMap<>();

    private final Key key;
    private final int ranks;
    private final Receiver receiver;
    private volatile Map<String, List<Rendezvous>> hostedByToken = Map.of();

    /** Takes a token that is the same on all of the group's ranks, and differs from every other group's. */
    InProcessControlPlane(String token, int rank, int ranks, Receiver receiver) {
        key = new Key(token, rank);
        this.ranks = ranks;
        this.receiver = receiver;
    }

    @Override
    public void connect() {
        OPEN.put(key, this);
    }

    @Override
    public byte[] request(int peer, byte[] request, Duration timeout) throws NoReplyException {
        InProcessControlPlane other = OPEN.get(new Key(key.token(), peer));
        if (other == null) {
            throw new NoReplyException(Fault.Kind.DIED, "has closed the group");
        }
        return other.receiver.onRequest(request);
    }

    /** Each neighbour gets a thread of its own, or the notification would cross the whole group on this stack. */
    @Override
    public void notifyNeighbours(byte[] notification) {
        for (int peer : ControlPlane.neighbours(key.rank(), ranks)) {
            InProcessControlPlane other = OPEN.get(new Key(key.token(), peer));
            if (other != null) {
                Watchdog.threads(peer).execute(() -> other.receiver.onNotification(notification));
            }
        }
    }

    @Override
    public ShrinkAttempt host(List<Integer> members, Duration timeout) {
        List<Rendezvous> ends = LocalRendezvous.create(members.size(), timeout);
        ShrinkProposal proposal = new ShrinkProposal(members, 0, Handshake.newSecret());
        hostedByToken = Map.of(proposal.token(), ends);
        return new ShrinkAttempt(proposal, ends.get(0));
    }

    @Override
    public Rendezvous join(ShrinkProposal proposal, Duration timeout) {
        int leader = proposal.members().get(0);
        InProcessControlPlane other = OPEN.get(new Key(key.token(), leader));
        List<Rendezvous> ends = other == null ? null : other.hostedByToken.get(proposal.token());
        if (ends == null) {
            throw new SetupException("rank " + leader + " withdrew its proposal");
        }
        return ends.get(proposal.members().indexOf(key.rank()));
    }

    @Override
    public void close() {
        OPEN.remove(key);
    }
}
