package io.ep4j.internal.preflight;

import io.ep4j.SetupException;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.cluster.Topology.MappingFailure;
import io.ep4j.internal.cluster.Topology.RankPair;
import io.ep4j.internal.layout.Islands;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.planner.PlannedGroup;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Function;
import java.util.stream.IntStream;

/**
 * Verifies that ranks can really map the memory that a plan has them share: device memory inside an island, and host
 * memory between the islands of a host. Each rank exports a page with a random marker, and its peers map the page and
 * read the marker. The check is needed because containers and SLURM tasks often list peer access that they cannot use.
 */
final class PeerAccessCheck implements AutoCloseable {
    private static final int PAGE_BYTES = 4096;

    /** A page that a rank has exported, or the error that kept it from exporting one. */
    @SuppressWarnings("ArrayRecordComponent") // Instances are never compared.
    record TestPage(byte[] handle, long marker, String error) {}

    record TestPages(TestPage device, TestPage host) {}

    record MappingFailures(List<MappingFailure> all) {}

    private final Rendezvous rendezvous;
    private final Device device;
    private final DeviceAssignment assignment;
    private final Duration timeout;
    private final List<Memory> ownPages = new ArrayList<>();
    private final Set<Integer> devicePagesTried = new HashSet<>();
    private final Set<Integer> hostPagesTried = new HashSet<>();

    PeerAccessCheck(Rendezvous rendezvous, Device device, DeviceAssignment assignment, Duration timeout) {
        this.rendezvous = rendezvous;
        this.device = device;
        this.assignment = assignment;
        this.timeout = timeout;
    }

    /**
     * Returns a plan whose shared memory has been verified. After failed mappings it plans again, with the failures
     * added to the topology. Every rank calls this method.
     */
    PlannedGroup verify(PlannedGroup first, Function<Topology, PlannedGroup> planner) {
        int ranks = rendezvous.ranks();
        if (IntStream.range(0, ranks).allMatch(rank -> assignment.sameProcessAndDevice(0, rank))) {
            return first;
        }
        boolean oneProcess = IntStream.range(0, ranks).allMatch(rank -> assignment.sameProcess(0, rank));
        Memory.Sharing sharing = oneProcess ? Memory.Sharing.THREADS : Memory.Sharing.PROCESSES;
        TestPages mine = new TestPages(exportPage(false, sharing), exportPage(true, sharing));
        List<TestPages> pages = RecordCodec.allGather(rendezvous, TestPages.class, mine);
        Topology topology = first.topology();
        List<MappingFailure> failures = new ArrayList<>();
        PlannedGroup group = first;
        // The loop ends, because each pass but the last rules out at least one pair for good.
        while (failures.addAll(mapPagesOnAllRanks(group.plan(), pages))) {
            group = planner.apply(new Topology(topology.deviceKind(), topology.members(), failures));
        }
        return group;
    }

    private TestPage exportPage(boolean hostMemory, Memory.Sharing sharing) {
        try (Memory scratch = device.allocateHost(PAGE_BYTES, Memory.Sharing.THREADS)) {
            Memory page = hostMemory ? device.allocateHost(PAGE_BYTES, sharing) : device.allocate(PAGE_BYTES, sharing);
            ownPages.add(page);
            // The marker is never 0, which is what a fresh page holds.
            long marker = ThreadLocalRandom.current().nextLong() | 1;
            scratch.view(0, Long.BYTES).putLong(0, marker);
            copyMarker(page, scratch);
            return new TestPage(page.export(), marker, "");
        } catch (RuntimeException e) {
            return new TestPage(new byte[0], 0, Format.messageOf(e));
        }
    }

    /**
     * Maps each page that the plan needs this rank to share, unless an earlier pass has tried that page. Returns the
     * failures of all ranks.
     */
    private List<MappingFailure> mapPagesOnAllRanks(Plan plan, List<TestPages> pages) {
        int rank = rendezvous.rank();
        Islands islands = new Islands(plan.islands());
        int host = plan.sites().get(rank).host();
        List<MappingFailure> failures = new ArrayList<>();
        for (int peer = 0; peer < plan.ranks(); peer++) {
            boolean hostMemory = !islands.sameIsland(rank, peer);

            boolean needsMapping = hostMemory
                    ? plan.sites().get(peer).host() == host && !assignment.sameProcess(rank, peer)
                    : !assignment.sameProcessAndDevice(rank, peer);
            if (needsMapping && (hostMemory ? hostPagesTried : devicePagesTried).add(peer)) {
                try {
                    TestPages theirs = pages.get(peer);
                    readMarker(hostMemory ? theirs.host() : theirs.device());
                } catch (RuntimeException e) {
                    failures.add(new MappingFailure(new RankPair(rank, peer), hostMemory, Format.messageOf(e)));
                }
            }
        }
        return RecordCodec.allGather(rendezvous, MappingFailures.class, new MappingFailures(failures)).stream()
                .flatMap(reply -> reply.all().stream())
                .toList();
    }

    private void readMarker(TestPage page) {
        if (!page.error().isEmpty()) {
            throw new SetupException("the peer could not export the page: " + page.error());
        }
        try (Memory scratch = device.allocateHost(PAGE_BYTES, Memory.Sharing.THREADS);
                Memory mapped = device.attach(page.handle())) {
            copyMarker(scratch, mapped);
            if (scratch.view(0, Long.BYTES).getLong(0) != page.marker()) {
                throw new SetupException("the page does not hold what the peer wrote; check PCIe ACS and the IOMMU");
            }
        }
    }

    private void copyMarker(Memory to, Memory from) {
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
        ownPages.forEach(Memory::close);
    }
}
