package io.ep4j.internal.fault;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.ep4j.Fault;
import io.ep4j.SetupException;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.abi.WaitKind;
import io.ep4j.internal.fault.ControlMessages.Departure;
import io.ep4j.internal.fault.ControlMessages.Notification;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlMessages.ShrinkProposal;
import io.ep4j.internal.fault.ControlMessages.StatusRequest;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.fault.TcpControlPlane.Directory;
import io.ep4j.internal.net.Frames;
import io.ep4j.internal.net.Handshake;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.rendezvous.RankThreads;
import io.ep4j.topology.Plan;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** The sentries' listener on loopback: who gets in, what a silence is taken for, and what bad bytes can do. */
@Timeout(120)
class TcpControlPlaneTest {
    private static final String LOOPBACK = "127.0.0.1";
    private static final int RANKS = 4;
    private static final Duration PATIENCE = Duration.ofSeconds(5);
    private static final byte[] PLAIN = RecordCodec.encode(StatusRequest.PLAIN);
    private static final int FUZZ_ROUNDS = Integer.getInteger("fuzz.rounds", 20_000);

    private static final Stall STALL =
            new Stall(0, "lane 0", 7, CallKind.COLLECTIVE, WaitKind.ROWS, List.of(1, 2), 900);
    private static final FaultReport VERDICT = new FaultReport(
            Fault.Kind.FROZEN,
            0,
            List.of(STALL),
            List.of(new FaultReport.Observation(2, "slept")),
            List.of(new FaultReport.Observation(1, "waited")));
    private static final RankStatus ACCOUNT = new RankStatus(
            List.of(STALL), List.of(7L, 0L), List.of(3), List.of(VERDICT), ControlMessages.ShrinkState.READY, true);
    private static final Notification NEWS =
            new Notification(List.of(VERDICT), List.of(new Departure(3, false, List.of(1L), "left")));
    private static final StatusRequest INVITING =
            new StatusRequest(true, List.of(new ShrinkProposal(List.of(0, 1, 3), 4000, "token")), "why");

    private final List<Porter> porters = IntStream.range(0, RANKS)
            .mapToObj(rank -> new Porter(LOOPBACK, List.of(), RANKS, new WatchdogExecutor(rank)))
            .toList();
    private final BlockingQueue<String> heard = new LinkedBlockingQueue<>();
    private final Random random = new Random(Long.getLong("fuzz.seed", 1));

    @AfterEach
    void close() {
        porters.forEach(Porter::close);
    }

    private Directory directory(String secret, String token) {
        return new Directory(
                Collections.nCopies(RANKS, LOOPBACK),
                porters.stream().map(Porter::port).toList(),
                secret,
                token,
                List.of());
    }

    private ControlPlane board(int rank, Directory directory) {
        ControlPlane.Handler handler = new ControlPlane.Handler() {
            @Override
            public byte[] onRequest(byte[] question) {
                ControlMessages.decodeRequest(question, RANKS);
                return RecordCodec.encode(ACCOUNT);
            }

            @Override
            public void onNotification(byte[] news) {
                heard.add(rank + " heard "
                        + ControlMessages.decodeNotification(news, RANKS).equals(NEWS));
            }

            @Override
            public void onDisconnect(int peer) {
                heard.add(rank + " lost " + peer);
            }
        };
        return new TcpControlPlane(rank, directory, porters.get(rank), handler, new WatchdogExecutor(rank));
    }

    private List<ControlPlane> connect() {
        return RankThreads.map(RANKS, rank -> {
            ControlPlane board = board(rank, directory("secret", "now"));
            board.connect();
            return board;
        });
    }

    @Test
    void aLargeGroupHasFewLinesAndBothEndsKnowEach() {
        for (int ranks : List.of(1, 2, 3, 5, 100, 2048)) {
            for (int rank = 0; rank < ranks; rank++) {
                assertThat(ControlPlane.neighbours(rank, ranks))
                        .doesNotContain(rank)
                        .hasSizeLessThanOrEqualTo(21);
                for (int peer : ControlPlane.neighbours(rank, ranks)) {
                    assertThat(ControlPlane.neighbours(peer, ranks)).contains(rank);
                }
            }
        }
    }

    @Test
    void newsComesBeforeTheEndOfItsLine() throws InterruptedException {
        List<ControlPlane> boards = connect();
        boards.get(2).notifyNeighbours(RecordCodec.encode(NEWS));
        boards.get(2).close();
        List<String> events = new ArrayList<>();
        while (events.size() < 6) {
            String event = heard.poll(10, TimeUnit.SECONDS);
            if (!event.startsWith("2")) {
                events.add(event);
            }
        }
        for (int rank : List.of(0, 1, 3)) {
            assertThat(events).containsSubsequence(rank + " heard true", rank + " lost 2");
        }
        assertSilent(boards.get(0), 2, Fault.Kind.DIED);
    }

    @Test
    void aListenerThatAcceptsNobodyIsFrozen() {
        assertSilent(board(0, directory("secret", "now")), 1, Fault.Kind.FROZEN);
    }

    @Test
    void neitherAnotherJobNorAnotherGenerationGetsIn() throws NoReplyException {
        List<ControlPlane> boards = connect();
        assertSilent(board(0, directory("guess", "now")), 1, Fault.Kind.DIED);
        assertSilent(board(0, directory("secret", "then")), 1, Fault.Kind.DIED);
        assertAnswers(boards);
    }

    @Test
    void silentStrangersAndJunkHoldUpNoRank() throws IOException, NoReplyException {
        List<Socket> strangers = new ArrayList<>();
        try {
            for (int i = 0; i < 3 * Porter.STRANGERS; i++) {
                strangers.add(new Socket(LOOPBACK, porters.get(1).port()));
                byte[] junk = new byte[i % 2 * random.nextInt(200)];
                random.nextBytes(junk);
                strangers.get(i).getOutputStream().write(junk);
            }
            assertAnswers(connect());
            assertThat(heard).isEmpty();
            strangers.get(0).setSoTimeout((int) PATIENCE.toMillis());
            assertThat(strangers.get(0).getInputStream().readAllBytes().length)
                    .as("the oldest has been pushed out, with no more than the challenge")
                    .isLessThanOrEqualTo(40);
        } finally {
            for (Socket stranger : strangers) {
                stranger.close();
            }
        }
    }

    @Test
    void spoiltFramesFromWithinTheJobEndOnlyTheirOwnConnection() throws IOException, NoReplyException {
        List<ControlPlane> boards = connect();
        for (int round = 0; round < FUZZ_ROUNDS / 50; round++) {
            ByteArrayOutputStream frame = new ByteArrayOutputStream();
            byte[] question = round % 4 == 0 ? new byte[0] : RecordCodec.encode(INVITING);
            Frames.write(frame, RecordCodec.encode(new TcpControlPlane.FirstFrame(0, question)));
            try (Socket socket = new Socket(LOOPBACK, porters.get(1).port())) {
                socket.setTcpNoDelay(true);
                Handshake.connect(socket, "secret", directory("", "now").purpose(1), PATIENCE);
                socket.getOutputStream().write(spoil(frame.toByteArray()));
            }
        }
        assertAnswers(boards);
        assertThat(heard).isEmpty();
    }

    @Test
    void spoiltMessagesAreRefusedClearlyOrCanBeWorded() {
        Plan plan = WaitForGraphTest.twoHosts();
        int refused = 0;
        for (int round = 0; round < FUZZ_ROUNDS; round++) {
            int kind = round % 3;
            byte[] bytes = spoil(
                    RecordCodec.encode(List.<Record>of(INVITING, ACCOUNT, NEWS).get(kind)));
            Throwable error = catchThrowable(() -> {
                List<FaultReport> verdicts = switch (kind) {
                    case 0 -> {
                        ControlMessages.decodeRequest(bytes, RANKS);
                        yield List.of();
                    }
                    case 1 -> ControlMessages.decodeStatus(bytes, RANKS).report();
                    default -> ControlMessages.decodeNotification(bytes, RANKS).report();
                };
                verdicts.forEach(faultReport -> assertThat(
                                new FaultDescription(1, plan, faultReport, List.of(), PATIENCE).toString())
                        .startsWith("rank 1: "));
            });
            if (error != null) {
                refused++;
                assertThat(error)
                        .as("round %d", round)
                        .isInstanceOf(SetupException.class)
                        .hasMessageStartingWith("a peer");
            }
        }
        assertThat(refused).isBetween(FUZZ_ROUNDS / 4, FUZZ_ROUNDS - 1);
    }

    private byte[] spoil(byte[] sound) {
        byte[] bytes = random.nextInt(4) == 0 ? Arrays.copyOf(sound, 4 + random.nextInt(2 * sound.length)) : sound;
        for (int changes = 1 + random.nextInt(3); changes > 0; changes--) {
            if (random.nextBoolean()) {
                bytes[random.nextInt(bytes.length)] = (byte) random.nextInt();
            } else {
                int edge = List.of(-1, 0, RANKS, Integer.MAX_VALUE, Integer.MIN_VALUE)
                        .get(random.nextInt(5));
                ByteBuffer.wrap(bytes).putInt(random.nextInt(bytes.length - 3), edge);
            }
        }
        return bytes;
    }

    private static void assertAnswers(List<ControlPlane> boards) throws NoReplyException {
        assertThat(ControlMessages.decodeStatus(boards.get(3).request(1, PLAIN, PATIENCE), RANKS))
                .isEqualTo(ACCOUNT);
    }

    private static void assertSilent(ControlPlane board, int peer, Fault.Kind kind) {
        Duration patience = kind == Fault.Kind.FROZEN ? Duration.ofMillis(200) : PATIENCE;
        assertThatExceptionOfType(NoReplyException.class)
                .isThrownBy(() -> board.request(peer, PLAIN, patience))
                .satisfies(noReplyException -> assertThat(noReplyException.kind).isEqualTo(kind));
    }
}
