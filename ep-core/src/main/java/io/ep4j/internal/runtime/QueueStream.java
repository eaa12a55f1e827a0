package io.ep4j.internal.runtime;

import io.ep4j.Tensor;
import io.ep4j.spi.Device;

/**
 * The stream that a lane's calls are ordered on, which is the lane's own or the caller's, and the host's waits for that
 * stream. The collectives and the channels share lane 0's.
 */
public final class QueueStream {
    private final int rank;
    private final Device device;
    private final Timeouts timeouts;
    private final long own;
    private volatile long current;

    /**
     * Whether kernels may be running on streams other than the lane's own: the caller's, or one that replays a graph.
     */
    private volatile boolean usedOtherStreams;

    /** Takes the lane's own stream, which the group destroys. */
    public QueueStream(int rank, Device device, long own, Timeouts timeouts) {
        this.rank = rank;
        this.device = device;
        this.own = own;
        this.timeouts = timeouts;
        current = own;
    }

    /** Waits until no kernel that was launched or captured on this stream can still be running. */
    public void awaitIdle() {
        if (usedOtherStreams) {
            device.synchronizeAll(timeouts.host());
        } else {
            device.synchronize(own, timeouts.host());
        }
    }

    /** Throws if the stream is being captured in a graph. Every call that waits on the host checks this first. */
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

    /** Records that the caller may launch kernels of its own, on any stream, that use the queue's memory. */
    public void expectOtherStreams() {
        usedOtherStreams = true;
    }

    public void use(long stream) {
        if (stream != own) {
            usedOtherStreams = true;
        }
        current = stream;
    }

    public boolean isCapturing() {
        boolean capturing = device.isCapturing(current);
        if (capturing) {
            usedOtherStreams = true;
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
        // Waiting first keeps the copy from holding a copy engine while a kernel ahead of it waits for a peer.
        device.synchronize(current, timeouts.host());
        copy.run(current, timeouts.host());
    }
}
