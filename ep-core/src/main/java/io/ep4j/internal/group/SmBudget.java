package io.ep4j.internal.group;

import com.google.common.primitives.Ints;
import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.preflight.RankContext;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.internal.runtime.Timeouts;
import io.ep4j.spi.Device;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Site;
import java.util.Collections;
import java.util.List;

/**
 * Divides a GPU's SMs among its ranks and lanes. Their kernels wait for each other, so all must be resident at once.
 */
final class SmBudget {

    /** The largest value of {@code CUDA_DEVICE_MAX_CONNECTIONS}. */
    private static final int MAX_HARDWARE_QUEUES = 32;

    private SmBudget() {}

    /** Returns this rank's launch configuration. Every rank calls this, and all fail alike. */
    static LaunchConfig launchConfig(RankContext context, Timeouts timeouts) {
        Config config = context.config();
        Device device = context.device();
        int wanted = device.asynchronous() ? config.getInt("sms") : 1;
        Rendezvous rendezvous = context.rendezvous();
        List<Integer> shares =
                rendezvous.agree("share its GPU", () -> Ints.toByteArray(smsPerLane(context, wanted))).stream()
                        .map(Ints::fromByteArray)
                        .toList();
        int own = shares.get(rendezvous.rank());
        List<Site> sites = context.plan().sites();
        int throughputSms = wanted > 0 ? wanted : sites.get(rendezvous.rank()).sms();
        int collectiveSms =
                wanted > 0 ? wanted : sites.stream().mapToInt(Site::sms).min().orElseThrow();
        Runnable barrier = () -> rendezvous.allGather(new byte[0]);
        boolean lockstep = config.getBoolean("debug.lockstep") && device.asynchronous();
        return new LaunchConfig(
                timeouts,
                Math.min(own, throughputSms),
                wanted > 0 ? wanted : own,
                Math.min(Collections.min(shares), collectiveSms),
                config.getInt("throughput.chunk-lead"),
                lockstep ? barrier : null);
    }

    private static int smsPerLane(RankContext context, int wanted) {
        Device device = context.device();
        if (!device.asynchronous()) {
            return 1;
        }
        int ranks = context.ranksOnDevice();
        int lanes =
                context.config().getBoolean("concurrent-lanes") ? context.spec().lanes() : 1;
        int streams = ranks * lanes;
        String users = ranks + " ranks × " + lanes + " lanes on " + device.id();
        if (streams > device.independentStreams()) {
            throw new SetupException(users + " need " + streams + " hardware queues and it has "
                    + device.independentStreams() + " to spare; use fewer ranks or lanes"
                    + (streams < MAX_HARDWARE_QUEUES
                            ? ", or set CUDA_DEVICE_MAX_CONNECTIONS=32 before CUDA starts"
                            : ""));
        }
        int share = device.processors() / streams;
        if (share < Math.max(1, wanted)) {
            throw new SetupException(
                    users + " need " + streams * Math.max(1, wanted) + " SMs at once and it has " + device.processors()
                            + "; " + (share > 0 ? "set sms to " + share + " or less" : "use fewer ranks or lanes"));
        }
        return share;
    }
}
