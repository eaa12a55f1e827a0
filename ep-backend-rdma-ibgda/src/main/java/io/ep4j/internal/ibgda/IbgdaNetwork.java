package io.ep4j.internal.ibgda;

import io.ep4j.SetupException;
import io.ep4j.internal.concurrent.Threads;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.Outbox;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One rank's network over NVSHMEM. The staging is in NVSHMEM's symmetric heap, and the outboxes are in GPU memory.
 * {@link #drain} launches the kernel that hands an outbox's puts to NVSHMEM.
 *
 * <p>The drain kernel reports a failed link in a 64-bit <em>fault word</em>, which drain_arguments.h describes. One
 * copy of the word is in GPU memory, where it stops later drains. The other is in host memory, where a thread polls it.
 */
final class IbgdaNetwork implements Network {
    private static final Logger LOG = LoggerFactory.getLogger(IbgdaNetwork.class);

    /** The offset of {@code OutboxHeader::row_bytes} in drain.cu. */
    private static final int ROW_BYTES_OFFSET = 8;

    /** The value of {@code Fault::kStalled} in queues.cuh. */
    private static final int FAULT_STALLED = 1;

    /** The host memory holds the fault word, and at this offset a word into which a counter is read from the GPU. */
    private static final int READBACK_OFFSET = 64;

    private static final long FAULT_POLL_MILLIS = 50;

    private final NetworkBackend.Request request;
    private final Nvshmem nvshmem;
    private final Device device;
    private final int ranks;
    private final int outboxBytes;
    private final Duration timeout;
    private final ScheduledExecutorService faultPoller =
            Executors.newSingleThreadScheduledExecutor(Threads.factory("ibgda-faults"));

    /** The outboxes, followed by the fault word. */
    private @Nullable Memory deviceMemory;

    private @Nullable Memory hostMemory;
    private boolean nvshmemAcquired;
    private long stream;
    private long stagingAddress;
    private boolean abandoned;
    private boolean closed;

    private IbgdaNetwork(NetworkBackend.Request request, Nvshmem nvshmem) {
        this.request = request;
        this.nvshmem = nvshmem;
        device = request.device();
        ranks = request.plan().ranks();
        outboxBytes = Outbox.bytesFor(ranks);
        timeout = request.config().getDuration("timeout");
    }

    /** Every rank must call this, and all fail alike. */
    @SuppressWarnings("FutureReturnValueIgnored") // The polling ends when its executor is shut down.
    static IbgdaNetwork open(NetworkBackend.Request request, Nvshmem nvshmem) {
        IbgdaNetwork network = new IbgdaNetwork(request, nvshmem);
        try {
            request.rendezvous().runOnAll("set up its outboxes", network::allocateOutboxes);
            request.rendezvous().runOnAll("set up its staging", network::allocateStaging);
            network.faultPoller.scheduleWithFixedDelay(
                    network::reportFault, FAULT_POLL_MILLIS, FAULT_POLL_MILLIS, TimeUnit.MILLISECONDS);
            return network;
        } catch (RuntimeException | Error e) {
            if (network.stagingAddress != 0) {
                nvshmem.abandon("a group failed to set up its staging");
            }
            network.free();
            throw e;
        }
    }

    private void allocateOutboxes() {
        nvshmem.acquire();
        nvshmemAcquired = true;
        stream = device.createStream(false);
        deviceMemory = device.allocate((long) request.outboxes() * outboxBytes + Long.BYTES, Memory.Sharing.THREADS);
        hostMemory = device.allocateHost(READBACK_OFFSET + Long.BYTES, Memory.Sharing.THREADS);
    }

    /** The buffer may come from an earlier group, so it must be cleared. */
    private void allocateStaging() {
        stagingAddress =
                nvshmem.heapBuffer(request.stagingBytes(), request.config().getDuration("ibgda.start-timeout"));
        device.fill(stagingAddress, (byte) 0, request.stagingBytes(), stream);
        device.synchronize(stream, timeout);
    }

    private synchronized void reportFault() {
        long fault = closed ? 0 : readFaultWord();
        if (fault != 0) {
            faultPoller.shutdown();
            request.faults().linkLost((int) fault, describeFault(fault, timeout), null);
        }
    }

    private long readFaultWord() {
        return hostMemory().view(0, Long.BYTES).getLong(0);
    }

    private long deviceFaultWordAddress() {
        return outboxAddress(request.outboxes());
    }

    static String describeFault(long faultWord, Duration timeout) {
        String puts = " puts to rank " + (int) faultWord;
        return (faultWord >>> Integer.SIZE == FAULT_STALLED
                        ? "the NIC has not finished its" + puts + " after " + Format.duration(timeout)
                        : "the NIC has failed its" + puts)
                + "; check that the rank is running, and test the link with ep doctor";
    }

    private Memory hostMemory() {
        return Objects.requireNonNull(hostMemory);
    }

    @Override
    public Memory staging() {
        return new SymmetricMemory(stagingAddress, request.stagingBytes());
    }

    @Override
    public boolean mapsStaging() {
        return true;
    }

    @Override
    public long stagingOf(int peer) {
        long address = NvshmemNative.peerAddress(stagingAddress, peer);
        if (address == 0) {
            throw new SetupException("NVSHMEM has not mapped the heap of rank " + peer
                    + "; unset NVSHMEM_DISABLE_P2P and NVSHMEM_DISABLE_MNNVL, or set network.backend = proxy");
        }
        return address;
    }

    @Override
    public long outboxAddress(int index) {
        return Objects.requireNonNull(deviceMemory).address() + (long) index * outboxBytes;
    }

    /** A kernel posts at most one put to each rank, and a drain follows each kernel, so an outbox never overflows. */
    @Override
    public int outboxEntries() {
        return ranks;
    }

    @Override
    public boolean drainsOnStream() {
        return true;
    }

    @Override
    public void drain(int outbox, boolean complete, long onStream) {
        NvshmemNative.drain(
                outboxAddress(outbox),
                ranks,
                stagingAddress,
                deviceFaultWordAddress(),
                hostMemory().address(),
                timeout.toNanos(),
                complete,
                onStream);
    }

    @Override
    public synchronized long rowBytes() {
        if (closed) {
            throw new IllegalStateException("the group is closed");
        }
        long total = 0;
        for (int outbox = 0; outbox < request.outboxes(); outbox++) {
            device.readNow(
                    hostMemory().address() + READBACK_OFFSET, outboxAddress(outbox) + ROW_BYTES_OFFSET, Long.BYTES);
            total += hostMemory().view(READBACK_OFFSET, Long.BYTES).getLong(0);
        }
        return total;
    }

    /** Sets the fault word on the GPU, which ends the waits of running drains and keeps later drains from posting. */
    @Override
    public synchronized void abandon() {
        if (!closed && !abandoned) {
            abandoned = true;
            // A put that is still in flight could land in the next group's staging, so NVSHMEM must serve no other.
            nvshmem.abandon("a group that used it failed");
            device.fill(deviceFaultWordAddress(), (byte) -1, Long.BYTES, stream);
        }
    }

    @Override
    public synchronized void close() {
        if (closed) {
            return;
        }
        try {
            awaitIdleNic();
        } catch (RuntimeException e) {
            // As in abandon(), a put may still be in flight.
            nvshmem.abandon("a link was lost");
            LOG.debug("Rank {} abandons NVSHMEM", request.rendezvous().rank(), e);
        } finally {
            free();
        }
    }

    /** A complete drain waits for the puts of all outboxes. This one drains the last outbox, which no kernel uses. */
    private void awaitIdleNic() {
        drain(request.outboxes() - 1, true, stream);
        // The drain gives up after the timeout, and must have time to say so.
        device.synchronize(stream, timeout.multipliedBy(2));
        if (readFaultWord() != 0) {
            throw new SetupException(describeFault(readFaultWord(), timeout));
        }
    }

    private synchronized void free() {
        closed = true;
        faultPoller.shutdown();
        if (nvshmemAcquired) {
            nvshmem.release();
            device.destroyStream(stream);
        }
        if (deviceMemory != null) {
            deviceMemory.close();
        }
        if (hostMemory != null) {
            hostMemory.close();
        }
    }
}
