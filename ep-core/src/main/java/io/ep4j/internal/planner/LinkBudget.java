package io.ep4j.internal.planner;

/**
 * Computes how many SMs a rank needs to keep its links busy. Further SMs would only be taken from the model's own
 * kernels.
 */
final class LinkBudget {
    /**
     * Two thirds of the rate at which one SM of an H200 casts rows and stores them in local memory. The margin allows
     * for a link's latency.
     */
    private static final long BYTES_PER_SM_SECOND = 30_000_000_000L;

    /** The rate of a 400 Gb/s NIC, or of PCIe 5 x16. */
    private static final long NETWORK_BYTES_PER_SECOND = 50_000_000_000L;

    /** The NVLink rate of an H100. It stands in for a GPU whose rate is unknown. */
    private static final long USUAL_NVLINK_BYTES_PER_SECOND = 450_000_000_000L;

    /** A rank also copies its own rows, so it needs some SMs however slow its links are. */
    private static final int MIN_SMS = 8;

    private static final int MAX_SMS = 32;

    private LinkBudget() {}

    /**
     * Returns a rank's budget, which is a multiple of four SMs.
     *
     * @param nvlinked whether the rank's island has several GPUs that NVLink joins
     * @param nvlinkBytesPerSecond the NVLink rate of the rank's GPU, or 0 if it is unknown
     * @param otherLinks whether the rank has peers over PCIe or the network
     */
    static int sms(boolean nvlinked, long nvlinkBytesPerSecond, boolean otherLinks) {
        if (!nvlinked && !otherLinks) {
            return MAX_SMS;
        }
        long nvlinkRate = nvlinkBytesPerSecond > 0 ? nvlinkBytesPerSecond : USUAL_NVLINK_BYTES_PER_SECOND;
        long rate = (nvlinked ? nvlinkRate : 0) + (otherLinks ? NETWORK_BYTES_PER_SECOND : 0);
        int groupsOfFour = (int) Math.ceil(rate / (4.0 * BYTES_PER_SM_SECOND));
        return Math.max(MIN_SMS, Math.min(MAX_SMS, 4 * groupsOfFour));
    }
}
