package io.ep4j.internal.fault;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.catchThrowable;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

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
import io.ep4j.internal.net.Listener;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.rendezvous.RankThreads;
import io.ep4j.topology.Plan;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** The control plane on loopback: who may connect, how a missing reply is classified, and what corrupt bytes can do. */
@Timeout(120)
class TcpControlPlaneTest {
    private static final String LOOPBACK = "127.0.0.1";
    private static final int RANKS = 4;
    private static final Duration TIMEOUT = Duration.ofSeconds(5);
    private static final byte[] PLAIN = RecordCodec.encode(StatusRequest.PLAIN);
    private static final int FUZZ_ROUNDS = Integer.getInteger("fuzz.rounds", 20_000);

    private static final Stall STALL =
            new Stall(0, "lane 0", 7, CallKind.COLLECTIVE, WaitKind.ROWS, List.of(1, 3), List.of(1, 2), 900);
    private static final FaultReport REPORT = new FaultReport(
            Fault.Kind.FROZEN,
            0,
            List.of(STALL),
            List.of(new FaultReport.Observation(2, "slept")),
            List.of(new FaultReport.Observation(1, "waited")));
    private static final RankStatus STATUS = new RankStatus(
            List.of(STALL),
            List.of(7L, 0L),
            List.of(3),
            false,
            List.of(REPORT),
            ControlMessages.ShrinkState.READY,
            true);
    private static final Notification NOTIFICATION =
            new Notification(List.of(REPORT), List.of(new Departure(3, false, List.of(1L), "left")));
    private static final StatusRequest PROPOSING = new StatusRequest(
            true, List.of(new ShrinkProposal(List.of(0, 1, 3), 4000, "token")), "why", List.of(0, 1, 3));

    private final List<Listener> listeners = IntStream.range(0, RANKS)
            .mapToObj(rank -> Listener.bind(LOOPBACK, List.of(), RANKS))
            .toList();
    private final BlockingQueue<String> received = new LinkedBlockingQueue<>();
    private final List<ControlPlane> connected = new CopyOnWriteArrayList<>();
    private final Random random = new Random(Long.getLong("fuzz.seed", 1));

    @AfterEach
    void close() {
        connected.forEach(ControlPlane::close);
        listeners.forEach(Listener::close);
    }

    private Directory directory(String secret, String token) {
        return new Directory(
                Collections.nCopies(RANKS, LOOPBACK),
                listeners.stream().map(Listener::port).toList(),
                secret,
                token,
                List.of(),
                true);
    }

    private ControlPlane plane(int rank, Directory directory) {
        ControlPlane.Receiver receiver = new ControlPlane.Receiver() {
            @Override
            public byte[] onRequest(byte[] request) {
                ControlMessages.decodeRequest(request, RANKS);
                return RecordCodec.encode(STATUS);
            }

            @Override
            public void onNotification(byte[] notification) {
                received.add(rank + " received "
                        + ControlMessages.decodeNotification(notification, RANKS)
                                .equals(NOTIFICATION));
            }

            @Override
            public void onDisconnect(int peer) {
                received.add(rank + " lost " + peer);
            }
        };
        return new TcpControlPlane(rank, directory, listeners.get(rank), receiver);
    }

    private List<ControlPlane> connect() {
        return RankThreads.map(RANKS, rank -> {
            ControlPlane plane = plane(rank, directory("secret", "now"));
            connected.add(plane);
            plane.connect();
            return plane;
        });
    }

    @Test
    void aRankHasFewNeighboursAndTheRelationIsSymmetric() {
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
    void aNotificationArrivesBeforeItsConnectionEnds() throws InterruptedException {
        List<ControlPlane> planes = connect();
        planes.get(2).notifyNeighbours(RecordCodec.encode(NOTIFICATION));
        planes.get(2).close();
        List<String> events = new ArrayList<>();
        while (events.size() < 6) {
            String event = received.poll(10, TimeUnit.SECONDS);
            if (!event.startsWith("2")) {
                events.add(event);
            }
        }
        for (int rank : List.of(0, 1, 3)) {
            assertThat(events).containsSubsequence(rank + " received true", rank + " lost 2");
        }
        assertNoReply(planes.get(0), 2, Fault.Kind.DIED);
    }

    /** A listener that closes resets the connections in its backlog, and connect() itself may see that reset. */
    @Test
    void aListenerThatClosesDuringARequestIsGoneAndNotUnreachable() {
        for (int round = 0; round < 100; round++) {
            Listener dying = Listener.bind(LOOPBACK, List.of(), RANKS);
            List<Integer> ports = Collections.nCopies(RANKS, dying.port());
            ControlPlane plane = plane(
                    0, new Directory(Collections.nCopies(RANKS, LOOPBACK), ports, "secret", "now", List.of(), true));
            RankThreads.map(16, thread -> {
                if (thread == 8) {
                    dying.close();
                } else {
                    assertNoReply(plane, 1, Fault.Kind.DIED);
                }
                return thread;
            });
        }
    }

    @Test
    void aListenerThatClosesAndLeavesTheConnectionSilentIsGoneAndNotFrozen() throws IOException {
        ServerSocket dying = new ServerSocket(0, 1, InetAddress.getByName(LOOPBACK));
        List<Integer> ports = Collections.nCopies(RANKS, dying.getLocalPort());
        ControlPlane plane =
                plane(0, new Directory(Collections.nCopies(RANKS, LOOPBACK), ports, "secret", "now", List.of(), true));
        CompletableFuture<NoReplyException> asking = CompletableFuture.supplyAsync(() ->
                catchThrowableOfType(NoReplyException.class, () -> plane.request(1, PLAIN, Duration.ofSeconds(2))));
        try (Socket silent = dying.accept()) {
            dying.close();
            assertThat(asking.join().kind).isEqualTo(Fault.Kind.DIED);
            assertThat(silent.getInputStream().read()).isEqualTo(-1);
        }
    }

    @Test
    void aListenerThatAcceptsNobodyIsFrozen() {
        assertNoReply(plane(0, directory("secret", "now")), 1, Fault.Kind.FROZEN);
    }

    @Test
    void neitherAnotherJobNorAnotherGenerationCanConnect() throws NoReplyException {
        List<ControlPlane> planes = connect();
        assertNoReply(plane(0, directory("guess", "now")), 1, Fault.Kind.DIED);
        assertNoReply(plane(0, directory("secret", "then")), 1, Fault.Kind.DIED);
        assertAnswers(planes);
    }

    @Test
    void unauthenticatedConnectionsDelayNoRank() throws IOException, NoReplyException {
        List<Socket> unauthenticated = new ArrayList<>();
        try {
            for (int i = 0; i < 3 * Listener.MAX_UNAUTHENTICATED; i++) {
                unauthenticated.add(new Socket(LOOPBACK, listeners.get(1).port()));
                byte[] junk = new byte[i % 2 * random.nextInt(200)];
                random.nextBytes(junk);
                unauthenticated.get(i).getOutputStream().write(junk);
            }
            assertAnswers(connect());
            assertThat(received).isEmpty();
            unauthenticated.get(0).setSoTimeout((int) TIMEOUT.toMillis());
            assertThat(unauthenticated.get(0).getInputStream().readAllBytes().length)
                    .as("the oldest has been closed, and was sent no more than the challenge")
                    .isLessThanOrEqualTo(40);
        } finally {
            for (Socket socket : unauthenticated) {
                socket.close();
            }
        }
    }

    @Test
    void corruptFramesFromWithinTheJobEndOnlyTheirOwnConnection() throws IOException, NoReplyException {
        List<ControlPlane> planes = connect();
        for (int round = 0; round < FUZZ_ROUNDS / 50; round++) {
            ByteArrayOutputStream frame = new ByteArrayOutputStream();
            byte[] request = round % 4 == 0 ? new byte[0] : RecordCodec.encode(PROPOSING);
            Frames.write(frame, RecordCodec.encode(new TcpControlPlane.FirstFrame(0, request)));
            try (Socket socket = new Socket(LOOPBACK, listeners.get(1).port())) {
                socket.setTcpNoDelay(true);
                Handshake.connect(socket, "secret", directory("", "now").purpose(1), TIMEOUT);
                socket.getOutputStream().write(corrupt(frame.toByteArray()));
            }
        }
        assertAnswers(planes);
        assertThat(received).isEmpty();
    }

    @Test
    void corruptMessagesAreRejectedClearlyOrCanBeDescribed() {
        Plan plan = WaitForGraphTest.twoHosts();
        int rejected = 0;
        for (int round = 0; round < FUZZ_ROUNDS; round++) {
            int kind = round % 3;
            byte[] bytes = corrupt(RecordCodec.encode(
                    List.<Record>of(PROPOSING, STATUS, NOTIFICATION).get(kind)));
            Throwable error = catchThrowable(() -> {
                List<FaultReport> reports = switch (kind) {
                    case 0 -> {
                        ControlMessages.decodeRequest(bytes, RANKS);
                        yield List.of();
                    }
                    case 1 -> ControlMessages.decodeStatus(bytes, RANKS).report();
                    default -> ControlMessages.decodeNotification(bytes, RANKS).report();
                };
                reports.forEach(
                        report -> assertThat(new FaultDescription(1, plan, report, List.of(), TIMEOUT).toString())
                                .startsWith("rank 1: "));
            });
            if (error != null) {
                rejected++;
                assertThat(error)
                        .as("round %d", round)
                        .isInstanceOf(SetupException.class)
                        .hasMessageStartingWith("a peer");
            }
        }
        assertThat(rejected).isBetween(FUZZ_ROUNDS / 4, FUZZ_ROUNDS - 1);
    }

    private byte[] corrupt(byte[] valid) {
        byte[] bytes = random.nextInt(4) == 0 ? Arrays.copyOf(valid, 4 + random.nextInt(2 * valid.length)) : valid;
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

    private static void assertAnswers(List<ControlPlane> planes) throws NoReplyException {
        assertThat(ControlMessages.decodeStatus(planes.get(3).request(1, PLAIN, TIMEOUT), RANKS))
                .isEqualTo(STATUS);
    }

    private static void assertNoReply(ControlPlane plane, int peer, Fault.Kind kind) {
        Duration timeout = kind == Fault.Kind.FROZEN ? Duration.ofMillis(200) : TIMEOUT;
        assertThatExceptionOfType(NoReplyException.class)
                .isThrownBy(() -> plane.request(peer, PLAIN, timeout))
                .satisfies(error -> assertThat(error.kind).isEqualTo(kind));
    }
}
