package org.example;

import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.Outbox;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/**
 * A network for the ranks of one machine. A thread copies each put, in order, into the peer's staging, which it has
 * mapped. The thread sleeps between passes, where a fast backend would poll. There is no code for a link check, because
 * ep4j checks the links of every backend.
 */
final class CopyNetwork implements Network {
    private static final VarHandle LONGS = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
    private static final int ENTRIES = 256;
    private static final int PIECE_BYTES = 1 << 30;

    private final NetworkBackend.Request request;
    private final List<Memory> owned = new ArrayList<>();
    private final List<Memory> rings = new ArrayList<>();
    private final List<Memory> stagings = new ArrayList<>();
    private final AtomicLong rowBytes = new AtomicLong();
    private CompletableFuture<Void> draining = CompletableFuture.completedFuture(null);
    private volatile boolean closing;

    CopyNetwork(NetworkBackend.Request request) {
        this.request = request;
    }

    /** Each set-up step runs through the rendezvous, so that a failure on one rank is thrown on all ranks. */
    void open() {
        Device device = request.device();
        List<byte[]> handles = request.rendezvous().agree("allocate its staging", () -> {
            for (int i = 0; i < request.outboxes(); i++) {
                rings.add(own(device.allocateHost(Outbox.bytesFor(ENTRIES), Memory.Sharing.THREADS)));
            }
            return own(device.allocateHost(request.stagingBytes(), Memory.Sharing.PROCESSES))
                    .export();
        });
        request.rendezvous()
                .runOnAll(
                        "map its peers' staging",
                        () -> handles.forEach(handle -> stagings.add(own(device.attach(handle)))));
        draining = CompletableFuture.runAsync(this::drain, task -> {
            Thread thread = new Thread(task, "copy-network");
            thread.setDaemon(true);
            thread.start();
        });
    }

    private void drain() {
        List<Outbox> outboxes = rings.stream()
                .map(ring -> new Outbox(ring.view(0, Outbox.bytesFor(ENTRIES)), ENTRIES))
                .toList();
        long[] taken = new long[outboxes.size()];
        for (boolean lastPass = false; !lastPass; LockSupport.parkNanos(50_000)) {
            // Read the flag first, so that the last pass sees every put that was posted before close().
            lastPass = closing;
            for (int i = 0; i < taken.length; i++) {
                for (Outbox outbox = outboxes.get(i); outbox.isReady(taken[i]); outbox.retire(++taken[i])) {
                    deliver(outbox, taken[i]);
                }
            }
        }
    }

    private void deliver(Outbox outbox, long put) {
        Memory peerStaging = stagings.get(outbox.peer(put));
        for (long done = 0; done < outbox.bytes(put); done += PIECE_BYTES) {
            int length = (int) Math.min(PIECE_BYTES, outbox.bytes(put) - done);
            peerStaging
                    .view(outbox.destinationOffset(put) + done, length)
                    .put(staging().view(outbox.sourceOffset(put) + done, length));
        }
        rowBytes.addAndGet(outbox.rowBytes(put));
        if (outbox.signalOffset(put) != Outbox.NO_SIGNAL) {
            // Release: the bytes land first. Pairs with the acquire in the peer's kernel.
            LONGS.setRelease(peerStaging.view(outbox.signalOffset(put), Long.BYTES), 0, outbox.signalValue(put));
        }
    }

    private Memory own(Memory memory) {
        owned.add(memory);
        return memory;
    }

    @Override
    public Memory staging() {
        return stagings.get(request.rendezvous().rank());
    }

    @Override
    public long outboxAddress(int index) {
        return rings.get(index).address();
    }

    @Override
    public int outboxEntries() {
        return ENTRIES;
    }

    @Override
    public long rowBytes() {
        return rowBytes.get();
    }

    /** The thread never waits for a peer, so it ends after one more pass. */
    @Override
    public void close() {
        closing = true;
        try {
            draining.join();
        } finally {
            owned.forEach(Memory::close);
        }
    }
}
