package io.ep4j.internal.group;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.preflight.Admission;
import io.ep4j.internal.protocol.Tuning;
import io.ep4j.spi.Device;

/** Divides a GPU between its ranks and lanes. Their kernels wait for each other, so all must be resident at once. */
final class SmBudget {
    /** More than a link can use; the rest is left to the model's own kernels. */
    private static final int THROUGHPUT_SMS = 32;

    private SmBudget() {}

    static Tuning tuning(Admission admission) {
        Config config = admission.config();
        Device device = admission.device();
        int throughput = 1;
        int decode = 1;
        if (device.asynchronous()) {
            int share =
                    share(device, admission.ranksOnDevice(), admission.spec().lanes(), config.getInt("sms"));
            boolean chosen = config.getInt("sms") > 0;
            throughput = chosen ? config.getInt("sms") : Math.min(share, THROUGHPUT_SMS);
            decode = chosen ? throughput : share;
        }
        Runnable barrier = () -> admission.rendezvous().allGather(new byte[0]);
        boolean lockstep = config.getBoolean("debug.lockstep") && device.asynchronous();
        return new Tuning(
                config.getDuration("timeout"),
                throughput,
                decode,
                config.getInt("throughput.chunk-lead"),
                lockstep ? barrier : null);
    }

    private static int share(Device device, int ranks, int lanes, int wanted) {
        int streams = ranks * lanes;
        String sharers = ranks + " ranks × " + lanes + " lanes on " + device.id();
        if (streams > device.independentStreams()) {
            throw new SetupException(
                    sharers + " need " + streams + " hardware queues and it has " + device.independentStreams()
                            + " to spare; use fewer, or set CUDA_DEVICE_MAX_CONNECTIONS=32 before CUDA starts");
        }
        int share = device.processors() / streams;
        if (share < Math.max(1, wanted)) {
            throw new SetupException(sharers + " need " + streams * Math.max(1, wanted) + " SMs at once and it has "
                    + device.processors() + "; " + (share > 0 ? "set sms to " + share + " or less" : "use fewer"));
        }
        return share;
    }
}
