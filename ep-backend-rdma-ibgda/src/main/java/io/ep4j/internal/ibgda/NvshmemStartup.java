package io.ep4j.internal.ibgda;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.net.RecordCodec;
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
final class NvshmemStartup {
    private static final String PROCESS = UUID.randomUUID().toString();
    private static final byte[] NOTHING = {};

    /** The bits of drain_arguments.h. */
    private static final int IBGDA_RUNS = 1;

    private static final int CPU_RINGS_DOORBELL = 2;

    /** A rank's process and GPU, and the NVSHMEM that it has. */
    record RankIdentity(String process, int ordinal, String version) {}

    private final SearchPaths searchPaths;
    private final Nvshmem nvshmem;
    private final NetworkBackend.Proposal proposal;
    private final Rendezvous rendezvous;
    private final Config config;
    private final Device device;
    private final Duration timeout;
    private Nvshmem.@Nullable StartParameters startParameters;
    private byte[] module = NOTHING;

    NvshmemStartup(SearchPaths searchPaths, Nvshmem nvshmem, NetworkBackend.Proposal proposal) {
        this.searchPaths = searchPaths;
        this.nvshmem = nvshmem;
        this.proposal = proposal;
        rendezvous = proposal.rendezvous();
        config = proposal.config();
        device = proposal.device();
        timeout = config.getDuration("ibgda.start-timeout");
    }

    /** Returns what the plan should say. Every rank throws the same {@link UnavailableException} or {@link SetupException}, or none. */
    List<Finding> run() {
        List<RankIdentity> seats = rendezvous.agree("find NVSHMEM", this::seat).stream()
                .map(bytes -> RecordCodec.decode(bytes, RankIdentity.class))
                .toList();
        requireCompatible(seats);
        List<String> names = seats.stream().map(RankIdentity::toString).toList();
        rendezvous.agree("use NVSHMEM", () -> {
            startParameters = nvshmem.startFor(names);
            if (startParameters == null) {
                prepare();
            }
            return NOTHING;
        });
        // It runs for these very processes, so on all of them or on none.
        if (startParameters == null) {
            begin(names);
        }
        String version = seats.get(0).version();
        return NvshmemStatus.check(
                rendezvous.agree("examine NVSHMEM", () -> RecordCodec.encode(inspect(version))).stream()
                        .map(bytes -> RecordCodec.decode(bytes, NvshmemStatus.class))
                        .toList(),
                config.getBoolean(IbgdaBackend.PEER_TRANSPORT));
    }

    static void requireCompatible(List<RankIdentity> seats) {
        if (seats.stream().map(RankIdentity::process).distinct().count() < seats.size()) {
            throw new UnavailableException(
                    "NVSHMEM serves one rank in a process, and these ranks are threads",
                    "give each a process (ep: --spawn processes)");
        }
        List<String> versions =
                seats.stream().map(RankIdentity::version).distinct().toList();
        if (versions.size() > 1) {
            throw new UnavailableException(
                    "the ranks have different releases of NVSHMEM, " + versions, "install one on all hosts");
        }
    }

    private byte[] seat() {
        return RecordCodec.encode(new RankIdentity(
                PROCESS,
                device.id().index(),
                NvshmemInstallation.find(searchPaths, config).version()));
    }

    private void prepare() {
        NvshmemInstallation nvshmemInstallation = NvshmemInstallation.find(searchPaths, config);
        Nvshmem.load(nvshmemInstallation);
        if (NvshmemNative.isStarted()) {
            throw new UnavailableException(
                    "another library has started NVSHMEM in this process", "use the proxy beside it");
        }
        module = new DrainModule(searchPaths, nvshmemInstallation, config)
                .obtain(NvshmemNative.computeCapability(device.id().index()));
    }

    private void begin(List<String> seats) {
        int rank = rendezvous.rank();
        NvshmemVariables nvshmemVariables = NvshmemVariables.of(
                proposal.plan(),
                rank,
                config,
                LinkCheck.heapBytes(proposal.stagingBytes(), seats.size()),
                interfaceOf(proposal.plan().sites().get(rank).address()),
                searchPaths.environment());
        try {
            byte[] id = rendezvous
                    .agree(
                            "make NVSHMEM's id",
                            () -> nvshmem.call("making its id", timeout, () -> meet(nvshmemVariables)))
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
        startParameters = new Nvshmem.StartParameters(seats, nvshmemVariables);
        nvshmem.started(startParameters);
    }

    private byte[] meet(NvshmemVariables nvshmemVariables) {
        nvshmemVariables.chosen().forEach(NvshmemNative::setVariable);
        byte[] id = new byte[NvshmemNative.ID_BYTES];
        if (rendezvous.rank() == 0) {
            NvshmemNative.uniqueId(id);
        }
        return id;
    }

    private NvshmemStatus inspect(String version) {
        // Not yet the staging, which would stay allocated if the group fell back.
        long block = nvshmem.block(Long.BYTES, timeout);
        long stream = device.createStream(false);
        try (Memory report = device.allocateHost(Integer.BYTES, Memory.Sharing.THREADS)) {
            NvshmemNative.inspect(report.address(), stream);
            device.synchronize(stream, timeout);
            int bits = report.view(0, Integer.BYTES).getInt(0);
            NvshmemVariables nvshmemVariables =
                    Objects.requireNonNull(startParameters).variables();
            return new NvshmemStatus(
                    version,
                    (bits & IBGDA_RUNS) != 0,
                    (bits & CPU_RINGS_DOORBELL) != 0,
                    IntStream.range(0, rendezvous.ranks())
                            .allMatch(peer -> NvshmemNative.peerAddress(block, peer) != 0),
                    NvshmemVariables.text(nvshmemVariables.chosen()),
                    NvshmemVariables.text(nvshmemVariables.userSet()));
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
