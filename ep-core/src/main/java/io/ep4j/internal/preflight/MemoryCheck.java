package io.ep4j.internal.preflight;

import com.typesafe.config.Config;
import io.ep4j.Footprint;
import io.ep4j.GroupSpec;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.RankResources;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.text.Format;
import io.ep4j.topology.Finding;
import io.ep4j.topology.Plan;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.ToLongFunction;

/** Checks that a plan's windows fit the memory that is free. */
record MemoryCheck(GroupSpec spec, Config config, Plan plan, Topology topology) {
    /** What one rank could still allocate. */
    record FreeBytes(long deviceBytes, long hostBytes) {}

    /** The memory that is scarcest for each of the ranks that share it. */
    private record Pool(List<Integer> ranks, long freeBytes) {
        long share() {
            return freeBytes / ranks.size();
        }
    }

    /** Returns warnings, or throws. */
    List<Finding> check(List<FreeBytes> free) {
        Footprint footprint = GroupLayout.of(spec, plan.path(), plan.islands(), topology.deviceKind(), config)
                .footprint();
        boolean gpu = topology.member(0).hasGpu();
        Pool device = tightest(gpu, free, FreeBytes::deviceBytes);
        Pool host = tightest(false, free, FreeBytes::hostBytes);
        List<Finding> findings = new ArrayList<>();
        if (gpu) {
            // Staging is pinned host memory unless the NIC reads the GPU, which only the backend finds out.
            boolean onGpu = plan.networkBackend().equals("ibgda");
            ToLongFunction<Footprint> onDevice = sized -> onGpu ? sized.totalBytes() : sized.deviceBytes();
            ToLongFunction<Footprint> onHost = sized -> onGpu ? 0 : sized.stagingBytes();
            boolean deviceFull = onDevice.applyAsLong(footprint) > device.share();
            if (deviceFull || onHost.applyAsLong(footprint) > host.share()) {
                int largest = GroupLayout.largestMaxTokens(
                        spec,
                        plan.path(),
                        plan.islands(),
                        topology.deviceKind(),
                        config,
                        sized -> onDevice.applyAsLong(sized) <= device.share()
                                && onHost.applyAsLong(sized) <= host.share());
                throw new SetupException("the windows will not fit: "
                        + (deviceFull
                                ? shortage(device, onDevice.applyAsLong(footprint), "GPU")
                                : shortage(host, footprint.stagingBytes(), "host"))
                        + "; " + advice(largest));
            }
        } else if (footprint.totalBytes() > device.share()) {
            String shortage = shortage(device, footprint.totalBytes(), "host");
            String advice = advice(GroupLayout.largestMaxTokens(
                    spec, plan.path(), plan.islands(), topology.deviceKind(), config, device.share()));
            throw new SetupException("the windows will not fit: " + shortage + "; " + advice);
        }
        long lockable = topology.members().stream()
                .mapToLong(rankResources -> rankResources.host().lockableBytes())
                .min()
                .orElseThrow();
        if (plan.network().equals("ucx") && plan.sites().get(0).nic() != null && footprint.stagingBytes() > lockable) {
            findings.add(Finding.warning(
                    "ucx must pin " + Format.bytes(footprint.stagingBytes()) + ", but the locked-memory limit is "
                            + Format.bytes(lockable),
                    "run ulimit -l unlimited"));
        }
        return findings;
    }

    private Pool tightest(boolean byGpu, List<FreeBytes> free, ToLongFunction<FreeBytes> bytes) {
        Map<String, List<Integer>> pools = new HashMap<>();
        for (int rank = 0; rank < topology.ranks(); rank++) {
            RankResources rankResources = topology.member(rank);
            pools.computeIfAbsent(
                            byGpu
                                    ? rankResources.ownGpu().uuid()
                                    : rankResources.host().machine(),
                            same -> new ArrayList<>())
                    .add(rank);
        }
        return pools.values().stream()
                .map(ranks -> new Pool(
                        ranks,
                        ranks.stream().map(free::get).mapToLong(bytes).min().orElseThrow()))
                .min(Comparator.comparingLong(Pool::share)
                        .thenComparing(pool -> pool.ranks().get(0)))
                .orElseThrow();
    }

    private static String shortage(Pool pool, long needed, String where) {
        return "a rank needs " + needed + " bytes (" + Format.bytes(needed) + "), and the " + where + " of "
                + Format.ranks(pool.ranks()) + " has " + pool.freeBytes() + " (" + Format.bytes(pool.freeBytes())
                + ") free";
    }

    private static String advice(int largest) {
        return (largest == 0
                        ? "no maxTokens would fit: free memory"
                        : "the largest maxTokens that fits is " + largest + ": lower it")
                + ", or lower maxReceivedRows or lanes";
    }
}
