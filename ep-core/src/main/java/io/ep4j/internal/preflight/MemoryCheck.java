package io.ep4j.internal.preflight;

import com.typesafe.config.Config;
import io.ep4j.Footprint;
import io.ep4j.GroupSpec;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.ProviderInfo.Kind;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.planner.PlannedGroup;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.LinkProvider.Trait;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Plan;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.function.Predicate;
import java.util.function.ToLongFunction;

/**
 * Checks that a plan's windows and staging fit into the free memory, before any of them is allocated.
 *
 * @param free each rank's free memory, in rank order
 */
record MemoryCheck(GroupSpec spec, Config config, List<FreeBytes> free) {
    /** What one rank could still allocate. */
    record FreeBytes(long deviceBytes, long hostBytes) {}

    /** The free memory of one GPU or one machine, and the ranks that share it. */
    private record Pool(String owner, List<Integer> ranks, long freeBytes) {
        long bytesPerRank() {
            return freeBytes / ranks.size();
        }

        String describeShortage(long needed) {
            return "a rank needs " + needed + " bytes (" + Format.bytes(needed) + "), and the " + owner + " of "
                    + Format.ranks(ranks) + " has " + freeBytes + " (" + Format.bytes(freeBytes) + ") free";
        }
    }

    /**
     * Returns warnings about a plan that fits.
     *
     * @throws SetupException if the plan does not fit, naming the largest {@code maxTokens} that would
     */
    List<Finding> check(PlannedGroup group) {
        Plan plan = group.plan();
        Topology topology = group.topology();
        String deviceKind = topology.deviceKind();
        Footprint footprint = GroupLayout.of(spec, plan.path(), plan.islands(), deviceKind, config)
                .footprint();
        boolean gpu = topology.member(0).hasGpu();
        Pool device = tightestPool(topology, gpu, FreeBytes::deviceBytes);
        Pool host = tightestPool(topology, false, FreeBytes::hostBytes);

        // A backend that finds out only later whether the NIC can read the GPU is counted as staging in host memory.
        boolean allOnDevice = !gpu
                || group.provider(Kind.NETWORK_BACKEND, plan.networkBackend()).has(Trait.STAGES_ON_GPU);
        ToLongFunction<Footprint> deviceBytes = allOnDevice ? Footprint::totalBytes : Footprint::deviceBytes;
        Predicate<Footprint> fitsDevice = sized -> deviceBytes.applyAsLong(sized) <= device.bytesPerRank();
        Predicate<Footprint> fits = fitsDevice.and(sized -> allOnDevice || sized.stagingBytes() <= host.bytesPerRank());
        if (!fits.test(footprint)) {
            String shortage = fitsDevice.test(footprint)
                    ? host.describeShortage(footprint.stagingBytes())
                    : device.describeShortage(deviceBytes.applyAsLong(footprint));
            int largest = GroupLayout.largestMaxTokens(spec, plan.path(), plan.islands(), deviceKind, config, fits);
            String fix = largest == 0
                    ? "no maxTokens would fit: free memory"
                    : "the largest maxTokens that fits is " + largest + ": lower it";
            throw new SetupException(
                    "the windows will not fit: " + shortage + "; " + fix + ", or lower maxReceivedRows or lanes");
        }
        return checkPinning(group, footprint.stagingBytes());
    }

    private static List<Finding> checkPinning(PlannedGroup group, long stagingBytes) {
        String transport = group.plan().network();
        boolean pins = group.provider(Kind.TRANSPORT, transport).has(Trait.NEEDS_RDMA)
                && group.plan().sites().get(0).nic() != null;
        long limit = Collections.min(group.topology()
                .ranksBy(member -> member.host().lockableBytes())
                .keySet());
        if (!pins || stagingBytes <= limit) {
            return List.of();
        }
        String message = transport + " must pin " + Format.bytes(stagingBytes) + ", but the locked-memory limit is ";
        return List.of(Finding.warning(message + Format.bytes(limit), "run ulimit -l unlimited"));
    }

    /** Returns the GPU, or the machine, that has the least free memory for each of its ranks. */
    private Pool tightestPool(Topology topology, boolean gpu, ToLongFunction<FreeBytes> bytes) {
        List<Pool> pools = new ArrayList<>();
        topology.ranksBy(member -> gpu ? member.ownGpu().uuid() : member.host().machine())
                .forEach((id, ranks) -> {
                    long freeBytes =
                            ranks.stream().map(free::get).mapToLong(bytes).min().orElseThrow();
                    pools.add(new Pool(gpu ? "GPU" : "host", ranks, freeBytes));
                });
        return Collections.min(pools, Comparator.comparingLong(Pool::bytesPerRank));
    }
}
