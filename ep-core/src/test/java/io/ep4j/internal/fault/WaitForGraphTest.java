package io.ep4j.internal.fault;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.Fault;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.WaitKind;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.layout.Islands;
import io.ep4j.topology.DataPath;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** Which rank is blamed by rank 0, in a group of four ranks on two hosts, given each rank's status. */
class WaitForGraphTest {
    private static final long LONG = 5000;

    private final Map<Integer, RankStatus> statuses = new TreeMap<>();
    private final Map<Integer, NoReplyException> noReplies = new TreeMap<>();

    static Plan twoHosts() {
        List<Site> sites = IntStream.range(0, 4)
                .mapToObj(rank -> new Site(rank / 2, "node" + rank / 2, "192.0.2." + (1 + rank / 2), null, 0))
                .toList();
        return new Plan(
                DataPath.PROXY, List.of(List.of(0, 1), List.of(2, 3)), sites, "proxy", "none", "tcp", List.of());
    }

    private void waits(int rank, long call, WaitKind wait, long millis, Integer... peers) {
        Stall stall = new Stall(
                0, "lane 0", call, CallKind.THROUGHPUT_DISPATCH, wait, List.of(peers), List.of(peers), millis);
        statuses.put(rank, RankStatus.running(List.of(stall), List.of(call), List.of()));
    }

    private void idles(int rank, long calls) {
        statuses.put(rank, RankStatus.running(List.of(), List.of(calls), List.of()));
    }

    private FaultReport assertBlames(Fault.Kind kind, Integer... culprits) {
        FaultReport report =
                new WaitForGraph(0, statuses, noReplies, new Islands(twoHosts().islands())).forTimeout(1000);
        assertThat(report.kind()).isEqualTo(kind);
        assertThat(report.culpritRanks()).containsExactly(culprits);
        return report;
    }

    @Test
    void notTheGatewayThatWaitsForAStoppedRank() {
        waits(0, 7, WaitKind.ROWS, LONG, 1);
        waits(1, 7, WaitKind.ROWS, 20, 3);
        idles(2, 7);
        noReplies.put(3, new NoReplyException(Fault.Kind.FROZEN, "gave no answer"));
        FaultReport report = assertBlames(Fault.Kind.FROZEN, 3);
        assertThat(new FaultDescription(0, twoHosts(), report, List.of(), Duration.ofSeconds(5)))
                .hasToString("""
                        rank 0: rank 3 stopped answering while this rank was waiting for rank 1 to send rows in \
                        throughput dispatch #7 on lane 0; look for a stopped process or a long pause of its JVM, and \
                        shrink() or raise timeout
                          rank 3 (node1, tcp to 192.0.2.2) gave no answer
                          rank 1 (node0, peer memory) was last seen in call #7 on lane 0, and then was waiting for rank \
                        3 in throughput dispatch #7 on lane 0""");
    }

    @Test
    void aMessageNamesTheCulpritAndTheCallInOneSentence() {
        Stall stall = new Stall(
                1, "the collectives", 36, CallKind.COLLECTIVE, WaitKind.ANNOUNCEMENT, List.of(2), List.of(2), 90);
        FaultReport report = new FaultReport(
                Fault.Kind.DIED, 0, List.of(stall), List.of(new FaultReport.Observation(2, "ended")), List.of());
        assertThat(new FaultDescription(0, twoHosts(), report, List.of(stall), Duration.ofSeconds(5)).toString())
                .startsWith("rank 0: rank 2 died while this rank was waiting for it in collective #36; see");
        assertThat(new FaultDescription(1, twoHosts(), report, List.of(), Duration.ofSeconds(5)).toString())
                .startsWith("rank 1: rank 2 died while rank 0 was waiting for it in collective #36; see");
    }

    @Test
    void notASilentRankThatNobodyWaitsFor() {
        waits(0, 7, WaitKind.ANNOUNCEMENT, LONG, 1);
        idles(1, 6);
        noReplies.put(3, new NoReplyException(Fault.Kind.FROZEN, "gave no answer"));
        assertBlames(Fault.Kind.STALLED, 1);
    }

    @Test
    void everyRankThatHasNotMadeTheCallThoughOneIsWaitedFor() {
        waits(0, 7, WaitKind.ANNOUNCEMENT, LONG, 1);
        idles(1, 6);
        waits(2, 7, WaitKind.ANNOUNCEMENT, LONG, 1);
        idles(3, 6);
        assertBlames(Fault.Kind.STALLED, 1, 3);
    }

    @Test
    void aRankThatSentItsHalfOfACallAndNeverReceives() {
        waits(0, 7, WaitKind.ROWS, LONG, 2);
        idles(2, 7);
        assertBlames(Fault.Kind.STALLED, 2);
    }

    @Test
    void bothEndsOfALinkThatLosesWhatWasSent() {
        waits(0, 7, WaitKind.ANNOUNCEMENT, LONG, 2);
        idles(2, 7);
        assertBlames(Fault.Kind.LINK, 0, 2);
    }

    @Test
    void theRankThatAllDeadLinksShare() {
        waits(0, 7, WaitKind.ANNOUNCEMENT, LONG, 3);
        waits(1, 7, WaitKind.ANNOUNCEMENT, LONG, 3);
        waits(2, 7, WaitKind.ROWS, LONG, 3);
        waits(3, 7, WaitKind.ANNOUNCEMENT, LONG, 0, 1);
        assertBlames(Fault.Kind.LINK, 3);
    }
}
