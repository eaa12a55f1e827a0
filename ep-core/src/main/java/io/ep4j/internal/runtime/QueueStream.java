package io.ep4j.internal.runtime;

import io.ep4j.Tensor;
import io.ep4j.spi.Device;

/** The stream that a lane's calls are ordered on, which is its own or the caller's, and the host's waits for it. */
public final class QueueStream {
    private final int rank;
    private final Device device;
    private final Timeouts timeouts;
    private final long own;
    private volatile long current;

    /** Whether kernels may be on other streams than the own: the caller's, or wherever a graph was launched. */
    private volatile boolean strayed;

    /** Borrows the lane's own stream. */
    public QueueStream(int rank, Device device, long own, Timeouts timeouts) {
        this.rank = rank;
        this.device = device;
        this.own = own;
        this.timeouts = timeouts;
        current = own;
    }

    /** Waits until no kernel that went through this can still be running. */
    public void drain() {
        if (strayed) {
            device.synchronizeAll(timeouts.host());
        } else {
            device.synchronize(own, timeouts.host());
        }
    }

    /** Throws, for a call that waits on the host, if the stream is being captured. */
    public void requireUncaptured(String call) {
        if (isCapturing()) {
            throw cannotCapture(call);
        }
    }

    public IllegalStateException cannotCapture(String call) {
        return new IllegalStateException(
                "rank " + rank + ": " + call + " waits on the host, so it cannot be captured in a graph;"
                        + " call it outside the capture, and inside read the counts from device memory");
    }

    public long current() {
        return current;
    }

    public long own() {
        return own;
    }

    public void use(long stream) {
        if (stream != own) {
            strayed = true;
        }
        current = stream;
    }

    public boolean isCapturing() {
        boolean capturing = device.isCapturing(current);
        if (capturing) {
            strayed = true;
        }
        return capturing;
    }

    public void synchronize() {
        requireUncaptured("synchronize()");
        device.synchronize(current, timeouts.host());
    }

    public void copy(Tensor from, Tensor to) {
        requireUncaptured("copy()");
        TensorCopy copy = new TensorCopy(from, to, rank, device);
        // First, so that the copy does not hold a copy engine while a kernel ahead of it waits for a peer.
        device.synchronize(current, timeouts.host());
        copy.run(current, timeouts.host());
    }
}
