package io.ep4j.internal.fault;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.Fault;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.WaitKind;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.topology.DataPath;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** Whom rank 0 blames, of four ranks on two hosts, given what each says. */
class WaitForGraphTest {
    private static final long LONG = 5000;

    private final Map<Integer, RankStatus> accounts = new HashMap<>();
    private final Map<Integer, NoReplyException> silences = new HashMap<>();

    static Plan twoHosts() {
        List<Site> sites = IntStream.range(0, 4)
                .mapToObj(rank -> new Site(rank / 2, "node" + rank / 2, "192.0.2." + (1 + rank / 2), null, 0))
                .toList();
        return new Plan(
                DataPath.PROXY, List.of(List.of(0, 1), List.of(2, 3)), sites, "proxy", "none", "tcp", List.of());
    }

    private void waits(int rank, long call, WaitKind wait, long millis, Integer... peers) {
        Stall stall = new Stall(0, "lane 0", call, CallKind.THROUGHPUT_DISPATCH, wait, List.of(peers), millis);
        accounts.put(
                rank,
                new RankStatus(
                        List.of(stall),
                        List.of(call),
                        List.of(),
                        List.of(),
                        ControlMessages.ShrinkState.RUNNING,
                        false));
    }

    private void idles(int rank, long calls) {
        accounts.put(
                rank,
                new RankStatus(
                        List.of(), List.of(calls), List.of(), List.of(), ControlMessages.ShrinkState.RUNNING, false));
    }

    private FaultReport assertBlames(Fault.Kind kind, Integer... culprits) {
        FaultReport faultReport =
                new WaitForGraph(0, accounts, silences, (one, other) -> one / 2 != other / 2).forTimeout(1000);
        assertThat(faultReport.kind()).isEqualTo(kind);
        assertThat(faultReport.culpritRanks()).containsExactly(culprits);
        return faultReport;
    }

    @Test
    void notTheGatewayThatWaitsForAStoppedRank() {
        waits(0, 7, WaitKind.ROWS, LONG, 1);
        waits(1, 7, WaitKind.ROWS, 20, 3);
        idles(2, 7);
        silences.put(3, new NoReplyException(Fault.Kind.FROZEN, "gave no answer"));
        FaultReport faultReport = assertBlames(Fault.Kind.FROZEN, 3);
        assertThat(new FaultDescription(0, twoHosts(), faultReport, List.of(), Duration.ofSeconds(5)))
                .hasToString("""
                        rank 0: rank 3 stopped answering; it ended call 7 on lane 0, a throughput dispatch, which was \
                        waiting for rank 1 to send rows; look for a stopped process or a long pause of its JVM, and \
                        shrink() or raise timeout
                          rank 3 (node1, tcp to 192.0.2.2) gave no answer
                          rank 1 (node0, peer memory) was last heard in call 7 on lane 0, and then was waiting for rank \
                        3 in call 7 on lane 0, a throughput dispatch""");
    }

    @Test
    void notASilentRankThatNobodyWaitsFor() {
        waits(0, 7, WaitKind.ANNOUNCEMENT, LONG, 1);
        idles(1, 6);
        silences.put(3, new NoReplyException(Fault.Kind.FROZEN, "gave no answer"));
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
