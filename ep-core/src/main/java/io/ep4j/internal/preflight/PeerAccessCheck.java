package io.ep4j.internal.preflight;

import io.ep4j.SetupException;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.cluster.Topology.RankPair;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Function;

/**
 * Proves, on one page, that ranks can map the memory that a plan has them share: device memory inside an island, and
 * host memory between the islands of a host. Containers and SLURM tasks list much that they cannot use.
 */
final class PeerAccessCheck implements AutoCloseable {
    private static final int PAGE = 4096;

    /** A rank's page, or why it has none. */
    @SuppressWarnings("ArrayRecordComponent") // It is only carried, never compared.
    record Page(byte[] handle, long mark, String error) {}

    record Pages(Page device, Page host) {}

    record Failure(int peer, boolean host, String cause) {}

    record Failures(List<Failure> all) {}

    private final Rendezvous rendezvous;
    private final Device device;
    private final DeviceAssignment assignment;
    private final Duration timeout;
    private final List<Memory> owned = new ArrayList<>();
    private final Set<Integer> triedDevice = new HashSet<>();
    private final Set<Integer> triedHost = new HashSet<>();

    PeerAccessCheck(Rendezvous rendezvous, Device device, DeviceAssignment assignment, Duration timeout) {
        this.rendezvous = rendezvous;
        this.device = device;
        this.assignment = assignment;
        this.timeout = timeout;
    }

    /** Returns a plan whose sharing is proved, planning again after each failure. Every rank calls it. */
    Plan settle(Plan first, Function<Topology, Plan> planner) {
        Topology topology = assignment.topology();
        int me = rendezvous.rank();
        boolean needed = false;
        boolean processes = false;
        for (int rank = 0; rank < topology.ranks(); rank++) {
            needed |= apart(0, rank);
            processes |= !assignment.sameProcess(me, rank);
        }
        if (!needed) {
            return first;
        }
        Memory.Sharing sharing = processes ? Memory.Sharing.PROCESSES : Memory.Sharing.THREADS;
        List<byte[]> pages =
                rendezvous.allGather(RecordCodec.encode(new Pages(offer(false, sharing), offer(true, sharing))));
        // Each pass but the last rules out a pair for good, so this ends.
        for (Plan plan = first; ; plan = planner.apply(topology)) {
            List<byte[]> replies = rendezvous.allGather(RecordCodec.encode(attempt(plan, pages)));
            Map<RankPair, String> peer = new HashMap<>();
            Map<RankPair, String> host = new HashMap<>();
            for (int rank = 0; rank < replies.size(); rank++) {
                for (Failure failure :
                        RecordCodec.decode(replies.get(rank), Failures.class).all()) {
                    (failure.host() ? host : peer).put(new RankPair(rank, failure.peer()), failure.cause());
                }
            }
            if (peer.isEmpty() && host.isEmpty()) {
                return plan;
            }
            topology = topology.withFailures(peer, host);
        }
    }

    private boolean apart(int rank, int other) {
        return !assignment.sameProcess(rank, other) || assignment.ordinal(rank) != assignment.ordinal(other);
    }

    private Page offer(boolean host, Memory.Sharing sharing) {
        try {
            Memory page = host ? device.allocateHost(PAGE, sharing) : device.allocate(PAGE, sharing);
            owned.add(page);
            long mark = ThreadLocalRandom.current().nextLong() | 1;
            try (Memory scratch = device.allocateHost(PAGE, Memory.Sharing.THREADS)) {
                scratch.view(0, Long.BYTES).putLong(0, mark);
                copy(page, scratch);
            }
            return new Page(page.export(), mark, "");
        } catch (RuntimeException e) {
            return new Page(new byte[0], 0, Format.messageOf(e));
        }
    }

    private Failures attempt(Plan plan, List<byte[]> pages) {
        int me = rendezvous.rank();
        List<Integer> island = plan.islands().stream()
                .filter(ranks -> ranks.contains(me))
                .findFirst()
                .orElseThrow();
        List<Failure> failures = new ArrayList<>();
        for (int peer = 0; peer < plan.ranks(); peer++) {
            boolean host = !island.contains(peer);
            boolean shares = host
                    ? plan.sites().get(peer).host() == plan.sites().get(me).host() && !assignment.sameProcess(me, peer)
                    : apart(me, peer);
            if (shares && (host ? triedHost : triedDevice).add(peer)) {
                try {
                    Pages theirs = RecordCodec.decode(pages.get(peer), Pages.class);
                    read(host ? theirs.host() : theirs.device());
                } catch (RuntimeException e) {
                    failures.add(new Failure(peer, host, Format.messageOf(e)));
                }
            }
        }
        return new Failures(failures);
    }

    private void read(Page page) {
        if (!page.error().isEmpty()) {
            throw new SetupException("the peer could not export it: " + page.error());
        }
        try (Memory scratch = device.allocateHost(PAGE, Memory.Sharing.THREADS);
                Memory mapped = device.attach(page.handle())) {
            copy(scratch, mapped);
            if (scratch.view(0, Long.BYTES).getLong(0) != page.mark()) {
                throw new SetupException("it holds other bytes than the peer wrote; check PCIe ACS and the IOMMU");
            }
        }
    }

    private void copy(Memory to, Memory from) {
        long stream = device.createStream(false);
        try {
            device.copy(to.address(), Long.BYTES, from.address(), Long.BYTES, Long.BYTES, 1, stream);
            device.synchronize(stream, timeout);
        } finally {
            device.destroyStream(stream);
        }
    }

    @Override
    public void close() {
        owned.forEach(Memory::close);
    }
}
