package org.example;

import io.ep4j.SetupException;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Outbox;
import io.ep4j.spi.Transport;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;

/**
 * A transport for the ranks of one machine. It copies into a peer's staging one slice at a time, so that puts finish
 * late, as they do on a slow network.
 */
final class SlicedTransport implements Transport {
    private static final VarHandle LONGS = MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    private final Request request;
    private final long sliceBytes;
    private final Map<Integer, Link> links = new HashMap<>();
    private final List<Link> linkList = new ArrayList<>();
    private final Queue<Put> freePuts = new ArrayDeque<>();

    SlicedTransport(Request request) {
        this.request = request;
        sliceBytes = request.config().getInt("proxy.sliced.bytes");
    }

    @Override
    public byte[] address() {
        return request.staging().export();
    }

    @Override
    public void connect(List<byte[]> addresses) {
        for (int peer : request.peers()) {
            try {
                links.put(peer, new Link(request.device().attach(addresses.get(peer))));
            } catch (SetupException e) {
                request.faults().linkLost(peer, "the transport sliced connects only ranks of one machine", e);
            }
        }
        linkList.addAll(links.values());
    }

    @Override
    public void put(int peer, long source, long destination, long bytes, long signalOffset, long signalValue) {
        Put put = freePuts.isEmpty() ? new Put() : freePuts.remove();
        put.source = source;
        put.destination = destination;
        put.bytes = bytes;
        put.signalOffset = signalOffset;
        put.signalValue = signalValue;
        links.get(peer).puts.add(put);
    }

    @Override
    public int pending(int peer) {
        return links.get(peer).puts.size();
    }

    @Override
    public boolean progress() {
        boolean worked = false;
        for (int i = 0; i < linkList.size(); i++) {
            worked |= linkList.get(i).copySlice();
        }
        return worked;
    }

    @Override
    public void close() {
        links.values().forEach(link -> link.peerStaging.close());
    }

    /** A put. The objects are reused, because the proxy thread should make no garbage. */
    private static final class Put {
        long source;
        long destination;
        long bytes;
        long signalOffset;
        long signalValue;
    }

    /** Long-lived views of a memory range, which may be longer than one buffer can be. */
    private static final class Views {
        private static final int BYTES = 1 << 30;

        private final List<ByteBuffer> views = new ArrayList<>();

        Views(Memory memory) {
            for (long start = 0; start < memory.bytes(); start += BYTES) {
                views.add(memory.view(start, (int) Math.min(BYTES, memory.bytes() - start)));
            }
        }

        ByteBuffer at(long offset) {
            return views.get((int) (offset / BYTES));
        }

        static int offsetInView(long offset) {
            return (int) (offset % BYTES);
        }
    }

    private final class Link {
        private final Memory peerStaging;
        private final Views to;
        private final Views from = new Views(request.staging());
        private final Queue<Put> puts = new ArrayDeque<>();
        private long copied;

        Link(Memory peerStaging) {
            this.peerStaging = peerStaging;
            to = new Views(peerStaging);
        }

        boolean copySlice() {
            Put put = puts.peek();
            if (put == null) {
                return false;
            }
            if (copied < put.bytes) {
                long source = put.source + copied;
                long target = put.destination + copied;
                int room = Views.BYTES - Math.max(Views.offsetInView(source), Views.offsetInView(target));
                int length = (int) Math.min(Math.min(sliceBytes, room), put.bytes - copied);
                to.at(target).put(Views.offsetInView(target), from.at(source), Views.offsetInView(source), length);
                copied += length;
            }
            if (copied == put.bytes) {
                if (put.signalOffset != Outbox.NO_SIGNAL) {
                    // Release: the bytes land first. Pairs with the acquire in the peer's kernel.
                    LONGS.setRelease(to.at(put.signalOffset), Views.offsetInView(put.signalOffset), put.signalValue);
                }
                freePuts.add(puts.remove());
                copied = 0;
            }
            return true;
        }
    }
}
