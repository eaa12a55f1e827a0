package io.ep4j.internal.fault;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigFactory;
import io.ep4j.Fault;
import io.ep4j.SetupException;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.rendezvous.LocalRendezvous;
import io.ep4j.internal.rendezvous.RankThreads;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.DataPath;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/**
 * What rank 0's watchdog makes of a lost link. Of six ranks, rank 3 is no neighbour of rank 0, so rank 0 is not told
 * when rank 3 closes. DepartureTest has the same with processes, and deaths too.
 */
class WatchdogTest {
    private static final int RANKS = 6;
    private static final int DISTANT = 3;
    private static final List<Long> FINISHED_CALLS = List.of(1L);

    private final List<FakeRank> ranks =
            Stream.generate(FakeRank::new).limit(RANKS).toList();
    private final FakeRank first = ranks.get(0);
    private List<Watchdog> watchdogs;

    @BeforeEach
    void open() {
        assertThat(ControlPlane.neighbours(0, RANKS)).doesNotContain(DISTANT);
        List<Rendezvous> ends = LocalRendezvous.create(RANKS, Duration.ofSeconds(30));
        watchdogs = RankThreads.map(RANKS, rank -> open(ends.get(rank)));
    }

    private Watchdog open(Rendezvous rendezvous) {
        Plan plan = new Plan(
                DataPath.PROXY,
                IntStream.range(0, RANKS).mapToObj(List::of).toList(),
                IntStream.range(0, RANKS)
                        .mapToObj(rank -> new Site(rank, "host" + rank, "127.0.0.1", null, 0))
                        .toList(),
                "proxy",
                "none",
                "tcp",
                List.of());
        Config config = ConfigFactory.parseString("rendezvous.timeout = 30s");
        return Watchdog.open(rendezvous, plan, config, ranks.get(rendezvous.rank()));
    }

    @AfterEach
    void close() {
        watchdogs.forEach(Watchdog::close);
    }

    @Test
    void aLostLinkToAPeerThatHasClosedIsNoFault() {
        watchdogs.get(DISTANT).leave(FINISHED_CALLS);
        first.lostLinks.put(DISTANT, "reset");
        assertNoFault();
    }

    @Test
    void aLostLinkToAPeerThatIsStillClosingIsNoFault() {
        ranks.get(DISTANT).closing = true;
        first.lostLinks.put(DISTANT, "reset");
        assertNoFault();
    }

    @Test
    void aLostLinkToARunningPeerIsAFaultOnEveryRankAlsoAfterAHarmlessOne() throws Exception {
        watchdogs.get(DISTANT).leave(FINISHED_CALLS);
        first.lostLinks.put(DISTANT, "reset");
        assertNoFault();
        first.lostLinks.put(1, "the cable was pulled");
        for (int rank : List.of(0, 1, 2, 4, 5)) {
            FaultReport report = ranks.get(rank).report.get(30, TimeUnit.SECONDS);
            assertThat(report.kind()).isEqualTo(Fault.Kind.LINK);
            assertThat(report.culpritRanks()).containsExactly(0, 1);
            assertThat(report.culprits().get(1).text()).contains("the cable was pulled");
        }
    }

    @Test
    void putsToANeighbourThatHasClosedAreDropped() throws Exception {
        watchdogs.get(1).leave(FINISHED_CALLS);
        assertThat(first.abandoned.get(30, TimeUnit.SECONDS)).isEqualTo(1);
    }

    /** The transport reports nothing here. */
    @Test
    void aClosingRankDropsItsPutsOnlyToPeersThatHaveGone() throws Exception {
        first.pendingPuts = List.of(2, DISTANT);
        first.closing = true;
        watchdogs.get(DISTANT).leave(FINISHED_CALLS);
        assertThat(first.abandoned.get(30, TimeUnit.SECONDS)).isEqualTo(DISTANT);
    }

    @Test
    void anyDepartureIsAFaultOnceTheRendezvousHasFailed() throws Exception {
        watchdogs.get(1).leave(FINISHED_CALLS);
        assertNoFault();
        watchdogs.get(0).onRendezvousFailed();
        FaultReport report = ranks.get(DISTANT).report.get(30, TimeUnit.SECONDS);
        assertThat(report.kind()).isEqualTo(Fault.Kind.CLOSED);
        assertThat(report.culpritRanks()).containsExactly(1);
    }

    @Test
    void theOpenFailsIfARankLeavesAsSoonAsItHasConnectedToItsOwnNeighbours() {
        List<Rendezvous> ends = LocalRendezvous.create(RANKS, Duration.ofSeconds(30));
        List<Throwable> errors = RankThreads.map(
                RANKS,
                rank -> catchThrowable(() -> {
                    Rendezvous end = ends.get(rank);
                    if (rank != DISTANT) {
                        open(end).close();
                        return;
                    }
                    RecordCodec.allGather(end, Watchdog.Identity.class, new Watchdog.Identity(Watchdog.PROCESS_ID, ""));
                    end.runOnAll("connect to its neighbours", () -> {});
                    end.close();
                    throw new SetupException("rank 3 left");
                }));
        assertThat(errors).allSatisfy(error -> assertThat(error).hasMessageContaining("rank 3 left"));
    }

    private void assertNoFault() {
        assertThat(ShortWaits.within(Duration.ofSeconds(1), first.report)).isEmpty();
    }

    private static final class FakeRank implements WatchedRank {
        final Map<Integer, String> lostLinks = new ConcurrentHashMap<>();
        final CompletableFuture<FaultReport> report = new CompletableFuture<>();

        /** The first peer whose puts were abandoned. */
        final CompletableFuture<Integer> abandoned = new CompletableFuture<>();

        volatile List<Integer> pendingPuts = List.of();
        volatile boolean closing;

        @Override
        public Duration timeout() {
            return Duration.ofMinutes(1);
        }

        @Override
        public List<Stall> stalls() {
            return List.of();
        }

        @Override
        public List<Long> callCounts() {
            return FINISHED_CALLS;
        }

        @Override
        public List<Integer> peersWithPendingPuts() {
            return pendingPuts;
        }

        @Override
        public void abandonPuts(int peer) {
            abandoned.complete(peer);
        }

        @Override
        public Map<Integer, String> lostLinks() {
            return lostLinks;
        }

        @Override
        public @Nullable LocalFailure localFailure() {
            return null;
        }

        @Override
        public boolean isClosing() {
            return closing;
        }

        @Override
        public boolean hasEnded() {
            return report.isDone();
        }

        @Override
        public String localEndReason() {
            return "";
        }

        @Override
        public void end(FaultReport found) {
            report.complete(found);
        }

        @Override
        public void end(String message, @Nullable Throwable cause) {
            report.completeExceptionally(new AssertionError(message, cause));
        }
    }
}
