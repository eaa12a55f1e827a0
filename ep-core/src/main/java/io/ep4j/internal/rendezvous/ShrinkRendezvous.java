package io.ep4j.internal.rendezvous;

import io.ep4j.SetupException;
import io.ep4j.internal.launch.JobInfo;
import io.ep4j.internal.net.ListenPorts;
import io.ep4j.spi.Rendezvous;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The rendezvous of ranks that know each other already, through a {@link RendezvousServer} that the first has opened for them alone.
 * It connects at its first all-gather. Any thread may close it, and closing the first rank's fails all the others.
 */
public final class ShrinkRendezvous implements Rendezvous {
    /**
     * A rank's place at a reunion.
     *
     * @param token what tells this reunion from every other
     * @param timeout for each all-gather
     */
    public record Member(String secret, String token, int rank, int ranks, Duration timeout) {
        @Override
        public String toString() {
            return "rank " + rank + " of " + ranks;
        }
    }

    private final Member member;
    private final JobInfo jobInfo;
    private @Nullable RendezvousServer rendezvousServer;
    private @Nullable TcpRendezvous met;
    private boolean closed;

    private ShrinkRendezvous(String address, int port, Member member, @Nullable RendezvousServer rendezvousServer) {
        this.member = member;
        this.rendezvousServer = rendezvousServer;
        jobInfo = new JobInfo(
                "a shrink", member.rank(), member.ranks(), -1, address, port, member.token(), member.secret());
    }

    /** Starts the hub, with the arguments of {@link io.ep4j.internal.net.ListenPorts#listen}. */
    public static ShrinkRendezvous host(String address, List<Integer> portRange, Member member) {
        RendezvousServer rendezvousServer = RendezvousServer.acquire(
                ListenPorts.listen(address, portRange).socket(),
                member.secret(),
                RendezvousConnector.purpose(member.token()));
        return new ShrinkRendezvous(address, rendezvousServer.port(), member, rendezvousServer);
    }

    public static ShrinkRendezvous join(String address, int port, Member member) {
        return new ShrinkRendezvous(address, port, member, null);
    }

    public int port() {
        return jobInfo.port();
    }

    @Override
    public int rank() {
        return member.rank();
    }

    @Override
    public int ranks() {
        return member.ranks();
    }

    @Override
    public List<byte[]> allGather(byte[] mine) {
        TcpRendezvous known = keep(null);
        if (known == null) {
            JoinRequest joinRequest = new JoinRequest(
                    "survivors",
                    0,
                    List.of(),
                    rank(),
                    ranks(),
                    "pid " + ProcessHandle.current().pid(),
                    member.timeout().toMillis());
            known = new RendezvousConnector(jobInfo, joinRequest)
                    .dial(jobInfo.host(), jobInfo.port(), AllGatherState.left(0));
            keep(known);
        }
        return known.allGather(mine);
    }

    /** Takes a new connection, if one is given, and returns the one in use. */
    private synchronized @Nullable TcpRendezvous keep(@Nullable TcpRendezvous dialled) {
        met = dialled == null ? met : dialled;
        if (closed) {
            close();
            throw new SetupException(AllGatherState.left(rank()));
        }
        return met;
    }

    @Override
    public synchronized void close() {
        closed = true;
        if (met != null) {
            met.close();
        }
        if (rendezvousServer != null) {
            rendezvousServer.release();
            rendezvousServer = null;
        }
    }
}
