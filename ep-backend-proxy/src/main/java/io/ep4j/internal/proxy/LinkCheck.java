package io.ep4j.internal.proxy;

import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Outbox;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;

/**
 * A put and a signal over each link, through the proxy thread like any other. It uses the staging past what the group
 * asked for: a signal word for each rank, then a block for each rank, of which this rank's own is the source.
 */
final class LinkCheck {
    /** Longer than a jumbo frame, so that ends which disagree on the MTU fail here. */
    private static final int BLOCK_BYTES = 12 << 10;

    private static final int PAGE_BYTES = 4096;
    private static final long SIGNAL = 0x6570_346a_6c69_6e6bL;
    private static final long POLL_NANOS = 500_000;

    private final int rank;
    private final long start;
    private final int signalBytes;
    private final int bytes;

    LinkCheck(long groupBytes, int rank, int ranks) {
        this.rank = rank;
        start = wholePages(groupBytes);
        signalBytes = (int) wholePages((long) ranks * Long.BYTES);
        bytes = signalBytes + ranks * BLOCK_BYTES;
    }

    /** Returns the size of the staging, the check's part included. */
    long stagingBytes() {
        return start + bytes;
    }

    /** Writes this rank's block, and returns an outbox that holds a put of it to each peer. */
    OutboxReader prepare(Device device, Memory staging, List<Integer> peers, Duration timeout) {
        try (Mirror mirror = new Mirror(device, staging, timeout)) {
            mirror.write(block(rank), pattern(rank));
        }
        int entries = Math.max(1, peers.size());
        ByteBuffer ring =
                ByteBuffer.allocateDirect(Outbox.bytesFor(entries) + 64).alignedSlice(64);
        OutboxWriter writer = new OutboxWriter(ring, entries);
        long block = start + block(rank);
        for (int peer : peers) {
            writer.post(peer, block, block, BLOCK_BYTES, start + (long) rank * Long.BYTES, SIGNAL + rank, 0);
        }
        return new OutboxReader(ring, entries, stagingBytes());
    }

    /** Waits for each peer's put, and fails the links whose put is late or wrong. */
    void await(Device device, Memory staging, List<Integer> peers, LinkStates links, Duration timeout) {
        long deadline = System.nanoTime() + timeout.toNanos();
        List<Integer> awaited = new ArrayList<>(peers);
        try (Mirror mirror = new Mirror(device, staging, timeout)) {
            while (!awaited.isEmpty() && System.nanoTime() - deadline < 0) {
                LockSupport.parkNanos(POLL_NANOS);
                links.requireAllUp();
                ByteBuffer signals = mirror.read(0, signalBytes);
                List<Integer> arrived = awaited.stream()
                        .filter(peer -> signals.getLong(peer * Long.BYTES) == SIGNAL + peer)
                        .toList();
                for (int peer : arrived) {
                    if (!mirror.read(block(peer), BLOCK_BYTES).equals(ByteBuffer.wrap(pattern(peer)))) {
                        links.fail(
                                peer, "a test put's signal came without its bytes; try another proxy.transport", null);
                    }
                }
                awaited.removeAll(arrived);
            }
        }
        for (int peer : awaited) {
            links.fail(
                    peer,
                    "no test put came from rank " + peer + " in " + timeout.toMillis()
                            + " ms; check routes, firewalls, "
                            + "MTUs and GIDs between the two, or raise proxy.connect-timeout",
                    null);
        }
    }

    private int block(int owner) {
        return signalBytes + owner * BLOCK_BYTES;
    }

    private static byte[] pattern(int owner) {
        byte[] pattern = new byte[BLOCK_BYTES];
        new Random(owner).nextBytes(pattern);
        return pattern;
    }

    private static long wholePages(long bytes) {
        return (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    }

    /** The host's way to the check's part of the staging, which may be on a GPU. */
    private final class Mirror implements AutoCloseable {
        private final Device device;
        private final Memory staging;
        private final Duration timeout;
        private final boolean onHost;
        private final Memory host;
        private final long stream;

        Mirror(Device device, Memory staging, Duration timeout) {
            this.device = device;
            this.staging = staging;
            this.timeout = timeout;
            onHost = staging.hostAddress() != 0;
            host = onHost ? staging : device.allocateHost(bytes, Memory.Sharing.THREADS);
            stream = onHost ? 0 : device.createStream(false);
        }

        ByteBuffer read(int offset, int length) {
            if (onHost) {
                // Acquire: pairs with the release of the signal that the caller has just seen.
                VarHandle.acquireFence();
                return staging.view(start + offset, length);
            }
            copy(host.address() + offset, staging.address() + start + offset, length);
            return host.view(offset, length);
        }

        void write(int offset, byte[] data) {
            host.view(onHost ? start + offset : offset, data.length).put(data);
            if (!onHost) {
                copy(staging.address() + start + offset, host.address() + offset, data.length);
            }
        }

        private void copy(long to, long from, int length) {
            device.copy(to, length, from, length, length, 1, stream);
            device.synchronize(stream, timeout);
        }

        @Override
        public void close() {
            if (!onHost) {
                device.destroyStream(stream);
                host.close();
            }
        }
    }
}
