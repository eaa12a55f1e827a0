package io.ep4j.internal.ibgda;

import io.ep4j.SetupException;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.Outbox;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A rank's staging in the symmetric heap, its outboxes in GPU memory, and the launches of the drain between them. */
final class IbgdaNetwork implements Network {
    private static final Logger LOG = LoggerFactory.getLogger(IbgdaNetwork.class);
    private static final byte[] NOTHING = {};

    /** Where drain.cu keeps an outbox's count of row bytes. */
    private static final int ROW_BYTES_AT = 8;

    /** Fault::kStalled. */
    private static final int STALLED = 1;

    /** The host memory has the fault's word, then room to copy through. */
    private static final int COPIES_AT = 64;

    private static final long WATCH_MILLIS = 50;

    private final NetworkBackend.Request request;
    private final Nvshmem nvshmem;
    private final Device device;
    private final int ranks;
    private final int outboxBytes;
    private final Duration timeout;
    private final LinkCheck check;
    private final ScheduledExecutorService watcher = Executors.newSingleThreadScheduledExecutor(task -> {
        Thread thread = new Thread(task, "ep4j-ibgda-watch");
        thread.setDaemon(true);
        return thread;
    });

    /** The callers' outboxes, the link check's, and the fault's word. */
    private @Nullable Memory outboxes;

    private @Nullable Memory host;
    private boolean leased;
    private long stream;
    private long staging;
    private boolean abandoned;
    private boolean closed;

    private IbgdaNetwork(NetworkBackend.Request request, Nvshmem nvshmem) {
        this.request = request;
        this.nvshmem = nvshmem;
        device = request.device();
        ranks = request.plan().ranks();
        outboxBytes = Outbox.bytesFor(ranks);
        timeout = request.config().getDuration("timeout");
        int rank = request.rendezvous().rank();
        List<Integer> peers = request.plan().islands().stream()
                .filter(island -> !island.contains(rank))
                .flatMap(List::stream)
                .toList();
        check = new LinkCheck(request.stagingBytes(), rank, peers);
    }

    /** Every rank calls it, and all fail alike. */
    static IbgdaNetwork open(NetworkBackend.Request request, Nvshmem nvshmem) {
        IbgdaNetwork network = new IbgdaNetwork(request, nvshmem);
        try {
            network.step("set up its outboxes", network::allocate);
            network.step("clear its staging", network::clear);
            network.step("use its links", network::settle);
            network.step("hear from its peers", network::verify);
            network.watch();
            return network;
        } catch (RuntimeException | Error e) {
            if (network.staging != 0) {
                nvshmem.abandon("a link check that failed");
            }
            network.free();
            throw e;
        }
    }

    private void step(String what, Runnable work) {
        request.rendezvous().agree(what, () -> {
            work.run();
            return NOTHING;
        });
    }

    private void allocate() {
        nvshmem.acquire();
        leased = true;
        stream = device.createStream(false);
        outboxes = device.allocate((request.outboxes() + 1L) * outboxBytes + Long.BYTES, Memory.Sharing.THREADS);
        host = device.allocateHost((long) COPIES_AT + outboxBytes + LinkCheck.slotBytes(ranks), Memory.Sharing.THREADS);
    }

    private void clear() {
        staging = nvshmem.block(
                LinkCheck.heapBytes(request.stagingBytes(), ranks),
                request.config().getDuration("ibgda.start-timeout"));
        int slots = LinkCheck.slotBytes(ranks);
        check.write(host().view(COPIES_AT + outboxBytes, slots), host().view(COPIES_AT, outboxBytes));
        device.fill(staging, (byte) 0, request.stagingBytes(), stream);
        copy(outboxAddress(request.outboxes()), host().address() + COPIES_AT, outboxBytes);
        copy(staging + check.start(), host().address() + COPIES_AT + outboxBytes, slots);
    }

    /** Sends the link check's puts, if they are still there, and waits until the NIC has nothing left to do. */
    private void settle() {
        drain(request.outboxes(), true, stream);
        device.synchronize(stream, timeout.multipliedBy(2));
        if (fault() != 0) {
            throw new SetupException(describe(fault(), timeout));
        }
    }

    private void verify() {
        copy(host().address() + COPIES_AT, staging + check.start(), LinkCheck.slotBytes(ranks));
        check.verify(host().view(COPIES_AT, LinkCheck.slotBytes(ranks)));
    }

    private void copy(long to, long from, long bytes) {
        device.copy(to, bytes, from, bytes, bytes, 1, stream);
        device.synchronize(stream, timeout);
    }

    /** A kernel cannot call the host, so a thread looks at the fault's word now and then. It touches no transfer. */
    @SuppressWarnings("FutureReturnValueIgnored") // It ends with the watcher.
    private void watch() {
        watcher.scheduleWithFixedDelay(this::report, WATCH_MILLIS, WATCH_MILLIS, TimeUnit.MILLISECONDS);
    }

    private synchronized void report() {
        long fault = closed ? 0 : fault();
        if (fault != 0) {
            watcher.shutdown();
            request.faults().linkLost((int) fault, describe(fault, timeout), null);
        }
    }

    private long fault() {
        return host().view(0, Long.BYTES).getLong(0);
    }

    /** Words a fault that queues.cuh has recorded. */
    static String describe(long fault, Duration timeout) {
        String puts = " puts to rank " + (int) fault;
        return (fault >>> Integer.SIZE == STALLED
                        ? "the NIC has not finished its" + puts + " after " + Format.duration(timeout)
                        : "the NIC has failed its" + puts)
                + "; check that the rank lives, and the link with ep doctor";
    }

    private Memory host() {
        return Objects.requireNonNull(host);
    }

    @Override
    public Memory staging() {
        return new SymmetricMemory(staging, request.stagingBytes());
    }

    @Override
    public boolean mapsStaging() {
        return true;
    }

    @Override
    public long stagingOf(int peer) {
        long address = NvshmemNative.peerAddress(staging, peer);
        if (address == 0) {
            throw new SetupException("NVSHMEM has not mapped the heap of rank " + peer
                    + "; unset NVSHMEM_DISABLE_P2P and NVSHMEM_DISABLE_MNNVL, or set network.backend = proxy");
        }
        return address;
    }

    @Override
    public long outboxAddress(int index) {
        return Objects.requireNonNull(outboxes).address() + (long) index * outboxBytes;
    }

    /** A kernel posts at most one put to each rank, and a drain follows it, so these never fill. */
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
                staging,
                outboxAddress(request.outboxes() + 1),
                host().address(),
                timeout.toNanos(),
                complete,
                onStream);
    }

    @Override
    public synchronized long rowBytes() {
        if (closed) {
            throw new IllegalStateException("the group is closed");
        }
        return IntStream.range(0, request.outboxes())
                .mapToLong(index -> {
                    device.readNow(host().address() + COPIES_AT, outboxAddress(index) + ROW_BYTES_AT, Long.BYTES);
                    return host().view(COPIES_AT, Long.BYTES).getLong(0);
                })
                .sum();
    }

    /** Sets the fault's word, which ends the drains' waits and keeps them from posting. */
    @Override
    public synchronized void abandon() {
        if (!closed && !abandoned) {
            abandoned = true;
            // A put that is still on its way could land in the next group's staging.
            nvshmem.abandon("a group on it failed");
            device.fill(outboxAddress(request.outboxes() + 1), (byte) -1, Long.BYTES, stream);
        }
    }

    @Override
    public synchronized void close() {
        if (closed) {
            return;
        }
        try {
            settle();
        } catch (RuntimeException e) {
            // A put that is still on its way could land in the next group's staging.
            nvshmem.abandon("a link was lost");
            LOG.debug("Rank {} abandons NVSHMEM", check.rank(), e);
        } finally {
            free();
        }
    }

    private synchronized void free() {
        closed = true;
        watcher.shutdown();
        if (leased) {
            nvshmem.release();
            device.destroyStream(stream);
        }
        if (outboxes != null) {
            outboxes.close();
        }
        if (host != null) {
            host.close();
        }
    }
}
