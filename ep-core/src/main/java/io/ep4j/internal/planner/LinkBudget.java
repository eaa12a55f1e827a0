package io.ep4j.internal.planner;

/** The SMs that a rank's links can keep busy. Any more would only be taken from the model's own kernels. */
final class LinkBudget {
    /** Two thirds of what an SM of an H200 casts and stores at home, to allow for a link's latency. */
    private static final long BYTES_PER_SM_SECOND = 30_000_000_000L;

    /** A 400 Gb/s NIC, or PCIe 5 with 16 lanes. */
    private static final long NETWORK_BYTES_PER_SECOND = 50_000_000_000L;

    /** An H100's, for a GPU whose own is unknown. */
    private static final long USUAL_NVLINK_BYTES_PER_SECOND = 450_000_000_000L;

    /** A rank also copies its own rows, whatever its links. */
    private static final int MIN_SMS = 8;

    private static final int MAX_SMS = 32;

    private LinkBudget() {}

    /**
     * Returns a rank's budget.
     *
     * @param nvlinked whether NVLink joins its island's GPUs, of which there are several
     * @param nvlinkBytesPerSecond its GPU's rate, or 0 if that is unknown
     * @param otherLinks whether it has peers over PCIe or the network
     */
    static int sms(boolean nvlinked, long nvlinkBytesPerSecond, boolean otherLinks) {
        if (!nvlinked && !otherLinks) {
            return MAX_SMS;
        }
        long nvlinkRate = nvlinkBytesPerSecond > 0 ? nvlinkBytesPerSecond : USUAL_NVLINK_BYTES_PER_SECOND;
        long rate = (nvlinked ? nvlinkRate : 0) + (otherLinks ? NETWORK_BYTES_PER_SECOND : 0);
        int fours = (int) Math.ceil(rate / (4.0 * BYTES_PER_SM_SECOND));
        return Math.max(MIN_SMS, Math.min(MAX_SMS, 4 * fours));
    }
}
