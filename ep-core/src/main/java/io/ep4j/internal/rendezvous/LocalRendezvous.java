package io.ep4j.internal.rendezvous;

import io.ep4j.BadConfigException;
import io.ep4j.spi.Rendezvous;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;

/**
 * The rendezvous of ranks that are threads of one JVM. Closing one rank's rendezvous ends the others' waits at once.
 */
public final class LocalRendezvous implements Rendezvous {
    private final AllGatherState allGatherState;
    private final int rank;
    private final Duration timeout;

    private LocalRendezvous(AllGatherState allGatherState, int rank, Duration timeout) {
        this.allGatherState = allGatherState;
        this.rank = rank;
        this.timeout = timeout;
    }

    /** Returns one rendezvous for each rank, in rank order. */
    public static List<Rendezvous> create(int ranks, Duration timeout) {
        if (ranks < 1) {
            throw new BadConfigException("a group needs at least one rank, but got " + ranks);
        }
        AllGatherState allGatherState = new AllGatherState(ranks, new AtomicInteger());
        return IntStream.range(0, ranks)
                .<Rendezvous>mapToObj(rank -> new LocalRendezvous(allGatherState, rank, timeout))
                .toList();
    }

    @Override
    public int rank() {
        return rank;
    }

    @Override
    public int ranks() {
        return allGatherState.ranks();
    }

    @Override
    public List<byte[]> allGather(byte[] mine) {
        return allGatherState.gather(rank, mine.clone(), timeout).parts().stream()
                .map(byte[]::clone)
                .toList();
    }

    @Override
    public void close() {
        allGatherState.leave(rank);
    }
}
