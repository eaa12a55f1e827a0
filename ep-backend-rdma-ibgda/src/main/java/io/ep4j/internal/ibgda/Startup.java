package io.ep4j.internal.ibgda;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.rendezvous.Records;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Finding;
import java.io.IOException;
import java.net.InetAddress;
import java.net.NetworkInterface;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** Starts NVSHMEM for a group, in step with the other ranks, unless it runs already; and finds out what it runs on. */
final class Startup {
    private static final String PROCESS = UUID.randomUUID().toString();
    private static final byte[] NOTHING = {};

    /** The bits of drain_arguments.h. */
    private static final int IBGDA_RUNS = 1;

    private static final int CPU_RINGS_DOORBELL = 2;

    /** A rank's process and GPU, and the NVSHMEM that it has. */
    record Seat(String process, int ordinal, String version) {}

    private final Machine machine;
    private final Nvshmem nvshmem;
    private final NetworkBackend.Proposal proposal;
    private final Rendezvous rendezvous;
    private final Config config;
    private final Device device;
    private final Duration timeout;
    private Nvshmem.@Nullable Start start;
    private byte[] module = NOTHING;

    Startup(Machine machine, Nvshmem nvshmem, NetworkBackend.Proposal proposal) {
        this.machine = machine;
        this.nvshmem = nvshmem;
        this.proposal = proposal;
        rendezvous = proposal.rendezvous();
        config = proposal.config();
        device = proposal.device();
        timeout = config.getDuration("ibgda.start-timeout");
    }

    /** Returns what the plan should say. Every rank throws the same {@link Lack} or {@link SetupException}, or none. */
    List<Finding> run() {
        List<Seat> seats = rendezvous.agree("find NVSHMEM", this::seat).stream()
                .map(bytes -> Records.decode(bytes, Seat.class))
                .toList();
        requireCompatible(seats);
        List<String> names = seats.stream().map(Seat::toString).toList();
        rendezvous.agree("use NVSHMEM", () -> {
            start = nvshmem.startFor(names);
            if (start == null) {
                prepare();
            }
            return NOTHING;
        });
        // It runs for these very processes, so on all of them or on none.
        if (start == null) {
            begin(names);
        }
        String version = seats.get(0).version();
        return Outcome.judge(
                rendezvous.agree("examine NVSHMEM", () -> Records.encode(inspect(version))).stream()
                        .map(bytes -> Records.decode(bytes, Outcome.class))
                        .toList(),
                config.getBoolean(IbgdaBackend.PEER_TRANSPORT));
    }

    static void requireCompatible(List<Seat> seats) {
        if (seats.stream().map(Seat::process).distinct().count() < seats.size()) {
            throw new Lack(
                    "NVSHMEM serves one rank in a process, and these ranks are threads",
                    "give each a process (ep: --spawn processes)");
        }
        List<String> versions = seats.stream().map(Seat::version).distinct().toList();
        if (versions.size() > 1) {
            throw new Lack("the ranks have different releases of NVSHMEM, " + versions, "install one on all hosts");
        }
    }

    private byte[] seat() {
        return Records.encode(new Seat(
                PROCESS, device.id().index(), Installation.find(machine, config).version()));
    }

    private void prepare() {
        Installation installation = Installation.find(machine, config);
        Nvshmem.load(installation);
        if (NvshmemNative.isStarted()) {
            throw new Lack("another library has started NVSHMEM in this process", "use the proxy beside it");
        }
        module = new DrainModule(machine, installation, config)
                .obtain(NvshmemNative.computeCapability(device.id().index()));
    }

    private void begin(List<String> seats) {
        int rank = rendezvous.rank();
        Variables variables = Variables.of(
                proposal.plan(),
                rank,
                config,
                LinkCheck.heapBytes(proposal.stagingBytes(), seats.size()),
                interfaceOf(proposal.plan().sites().get(rank).address()),
                machine.environment());
        try {
            byte[] id = rendezvous
                    .agree("make NVSHMEM's id", () -> nvshmem.call("making its id", timeout, () -> meet(variables)))
                    .get(0);
            rendezvous.agree(
                    "start NVSHMEM",
                    () -> nvshmem.call("starting", timeout, () -> {
                        NvshmemNative.start(device.id().index(), rank, seats.size(), id, module);
                        return NOTHING;
                    }));
        } catch (RuntimeException e) {
            nvshmem.abandon("a start that failed");
            throw e;
        }
        start = new Nvshmem.Start(seats, variables);
        nvshmem.started(start);
    }

    private byte[] meet(Variables variables) {
        variables.chosen().forEach(NvshmemNative::setVariable);
        byte[] id = new byte[NvshmemNative.ID_BYTES];
        if (rendezvous.rank() == 0) {
            NvshmemNative.uniqueId(id);
        }
        return id;
    }

    private Outcome inspect(String version) {
        // Not yet the staging, which would stay allocated if the group fell back.
        long block = nvshmem.block(Long.BYTES, timeout);
        long stream = device.createStream(false);
        try (Memory report = device.allocateHost(Integer.BYTES, Memory.Sharing.THREADS)) {
            NvshmemNative.inspect(report.address(), stream);
            device.synchronize(stream, timeout);
            int bits = report.view(0, Integer.BYTES).getInt(0);
            Variables variables = Objects.requireNonNull(start).variables();
            return new Outcome(
                    version,
                    (bits & IBGDA_RUNS) != 0,
                    (bits & CPU_RINGS_DOORBELL) != 0,
                    IntStream.range(0, rendezvous.ranks())
                            .allMatch(peer -> NvshmemNative.peerAddress(block, peer) != 0),
                    Variables.text(variables.chosen()),
                    Variables.text(variables.users()));
        } finally {
            device.destroyStream(stream);
        }
    }

    /** Returns the interface that has an address, or nothing, which leaves the choice to NVSHMEM. */
    private static String interfaceOf(String address) {
        try {
            NetworkInterface found = NetworkInterface.getByInetAddress(InetAddress.getByName(address));
            return found == null ? "" : found.getName();
        } catch (IOException e) {
            return "";
        }
    }
}
