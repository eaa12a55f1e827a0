package io.ep4j.internal.fault;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.Fault;
import io.ep4j.SetupException;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlMessages.ShrinkProposal;
import io.ep4j.internal.fault.ControlMessages.StatusRequest;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.fault.ControlPlane.ShrinkAttempt;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.rendezvous.RankThreads;
import io.ep4j.spi.Rendezvous;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import java.util.function.BiPredicate;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

/** The survivors' agreement, over a network that a test can cut at any moment. */
class ShrinkProtocolTest {
    private final Set<Integer> gone = ConcurrentHashMap.newKeySet();
    private volatile BiPredicate<Integer, Integer> cut = (one, other) -> false;

    /** Runs on each rank, given its old rank and the members, as the last step of opening. It may throw. */
    private BiConsumer<Integer, List<Integer>> endOfOpen = (rank, members) -> {};

    /** Runs on each rank before the last all-gather of opening. */
    private Consumer<TestRank> duringOpen = rank -> {};

    /** Returns the members of each rank's new group, or its error. */
    private List<String> shrink(int ranks) {
        String token = Handshake.newSecret();
        List<TestRank> testRanks = new ArrayList<>();
        for (int rank = 0; rank < ranks; rank++) {
            testRanks.add(new TestRank(token, rank, ranks));
        }
        return RankThreads.map(ranks, rank -> testRanks.get(rank).shrink());
    }

    @Test
    void sixtyOfSixtyFourAgreeThoughTheFirstAreGone() {
        gone.addAll(List.of(0, 1, 2, 40));
        List<String> outcomes = shrink(64);
        assertThat(outcomes).filteredOn(outcomes.get(3)::equals).hasSize(60);
        assertThat(outcomes.get(3)).startsWith("[3, 4, ").contains("39, 41");
    }

    @Test
    void neitherHalfOfAnEvenSplitGoesOn() {
        cut = (one, other) -> one / 2 != other / 2;
        assertThat(shrink(4)).allMatch(outcome -> outcome.contains("no strict majority"));
    }

    @Test
    void ofTwoLeadersThatCannotReachEachOtherOneWins() {
        cut = (one, other) -> one + other == 1;
        List<String> outcomes = shrink(5);
        assertThat(outcomes.get(2)).isIn("[0, 2, 3, 4]", "[1, 2, 3, 4]");
        assertThat(outcomes).filteredOn(outcomes.get(2)::equals).hasSize(4);
        assertThat(outcomes)
                .filteredOn(outcome -> outcome.contains("cannot shrink"))
                .hasSize(1);
    }

    @Test
    void aRankThatDiesAsTheGroupOpensIsLeftOutOfTheNextAttempt() {
        gone.add(4);
        endOfOpen = (rank, members) -> {
            if (members.contains(0)) {
                gone.add(0);
                throw new SetupException("rank 0 left");
            }
        };
        assertThat(shrink(5).subList(1, 4)).containsOnly("[1, 2, 3]");
    }

    /** The rank that is reported here has sent its last part, so the group opens, and the death is that group's fault. */
    @Test
    void theReportOfADeathDoesNotKeepSomeMembersFromTheLastReply() {
        duringOpen = rank -> {
            if (rank.rank == 1) {
                rank.shrinkProtocol.onDeath(3);
            }
        };
        assertThat(shrink(4)).containsOnly("[0, 1, 2, 3]");
    }

    /** Ranks 0 and 1 could later shrink their group of three, so ranks 2 to 4 must not open one of their own. */
    @Test
    void anAttemptThatSucceededOnSomeRanksCannotBeOutvoted() {
        cut = (one, other) -> (one < 3) != (other < 3);
        endOfOpen = (rank, members) -> {
            if (rank == 2) {
                cut = (one, other) -> (one < 2) != (other < 2);
                throw new SetupException("the last answer was lost");
            }
        };
        List<String> outcomes = shrink(5);
        assertThat(outcomes.subList(0, 2)).containsOnly("[0, 1, 2]");
        assertThat(outcomes.subList(2, 5)).allMatch(outcome -> outcome.contains("cannot shrink"));
    }

    @Test
    void aGroupThatCannotOpenFailsAllAlikeRatherThanShrinkingFurther() {
        endOfOpen = (rank, members) -> {
            throw new SetupException("out of memory");
        };
        assertThat(shrink(4)).allMatch(outcome -> outcome.endsWith("cannot open: out of memory"));
    }

    /** One rank, and its view of the network. */
    private final class TestRank implements ControlPlane, ControlPlane.Receiver {
        private final int rank;
        private final int ranks;
        private final ControlPlane real;
        private final ShrinkProtocol shrinkProtocol;

        TestRank(String token, int rank, int ranks) {
            this.rank = rank;
            this.ranks = ranks;
            real = new InProcessControlPlane(token, rank, ranks, this);
            shrinkProtocol = new ShrinkProtocol(
                    rank, ranks, this, new FaultBroadcast(report -> {}, notification -> {}), Duration.ofSeconds(30));
            real.connect();
        }

        String shrink() {
            try (real) {
                shrinkProtocol.begin(IntStream.range(0, ranks).boxed().toList());
                return gone.contains(rank) ? "gone" : shrinkProtocol.run(Duration.ofSeconds(1), this::open);
            } catch (SetupException e) {
                return e.getMessage();
            }
        }

        private String open(List<Integer> members, Rendezvous rendezvous) {
            duringOpen.accept(this);
            rendezvous.allGather(new byte[0]);
            endOfOpen.accept(rank, members);
            return members.toString();
        }

        @Override
        public byte[] request(int peer, byte[] request, Duration timeout) throws NoReplyException {
            if (gone.contains(peer) || gone.contains(rank)) {
                throw new NoReplyException(Fault.Kind.DIED, "is gone");
            } else if (cut.test(rank, peer)) {
                throw new NoReplyException(Fault.Kind.UNREACHABLE, "is cut off");
            }
            return real.request(peer, request, timeout);
        }

        @Override
        public byte[] onRequest(byte[] bytes) {
            StatusRequest request = ControlMessages.decodeRequest(bytes, ranks);
            boolean accepted = shrinkProtocol.onRequest(request);
            return RecordCodec.encode(new RankStatus(
                    List.of(), List.of(), List.of(), false, List.of(), shrinkProtocol.stateFor(request), accepted));
        }

        @Override
        public ShrinkAttempt host(List<Integer> members, Duration timeout) {
            return real.host(members, timeout);
        }

        @Override
        public Rendezvous join(ShrinkProposal proposal, Duration timeout) {
            return real.join(proposal, timeout);
        }

        @Override
        public void connect() {}

        @Override
        public void notifyNeighbours(byte[] notification) {}

        @Override
        public void onNotification(byte[] notification) {}

        @Override
        public void onDisconnect(int peer) {}

        @Override
        public void close() {}
    }
}
