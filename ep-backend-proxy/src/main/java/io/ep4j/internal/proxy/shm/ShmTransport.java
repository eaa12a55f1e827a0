package io.ep4j.internal.proxy.shm;

import io.ep4j.SetupException;
import io.ep4j.internal.proxy.wire.StagingView;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Transport;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** Does each put at once, as a copy. A peer's mapping outlives the peer, so a put cannot fail. */
final class ShmTransport implements Transport {
    private final Request request;
    private final StagingView mine;
    private final StagingView[] theirs;
    private final List<Memory> attached = new ArrayList<>();

    ShmTransport(Request request) {
        this.request = request;
        mine = new StagingView(request.staging());
        theirs = new StagingView[request.plan().ranks()];
    }

    @Override
    public byte[] address() {
        return request.staging().export();
    }

    @Override
    public void connect(List<byte[]> addresses) {
        for (int peer : request.peers()) {
            try {
                Memory memory = request.device().attach(addresses.get(peer));
                attached.add(memory);
                if (memory.bytes() < mine.bytes()) {
                    throw new SetupException("its staging has " + memory.bytes() + " bytes, not " + mine.bytes());
                }
                theirs[peer] = new StagingView(memory);
            } catch (SetupException e) {
                request.faults()
                        .linkLost(peer, e.getMessage() + "; ranks that share no memory need proxy.transport = tcp", e);
            }
        }
    }

    @Override
    public void put(int peer, long source, long destination, long bytes, long signalOffset, long signalValue) {
        long copied = 0;
        while (copied < bytes) {
            ByteBuffer from = mine.startOf(source + copied, bytes - copied);
            ByteBuffer to = theirs[peer].startOf(destination + copied, from.remaining());
            to.put(to.position(), from, from.position(), to.remaining());
            copied += to.remaining();
        }
        theirs[peer].signal(signalOffset, signalValue);
    }

    @Override
    public int pending(int peer) {
        return 0;
    }

    @Override
    public boolean progress() {
        return false;
    }

    @Override
    public void close() {
        attached.forEach(Memory::close);
    }
}
