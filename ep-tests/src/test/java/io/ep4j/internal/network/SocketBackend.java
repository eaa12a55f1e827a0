package io.ep4j.internal.network;

import com.typesafe.config.Config;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.Outbox;
import io.ep4j.spi.PeerSockets;
import io.ep4j.spi.Rendezvous;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.invoke.VarHandle;
import java.net.Socket;
import java.nio.channels.SocketChannel;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

/**
 * The network backend {@code sockets}, which uses only the public SPI. It sends each put over a connection from {@link
 * PeerSockets}, and has no link check of its own. A test can give the link from rank 1 to rank 2 a defect.
 */
public final class SocketBackend implements NetworkBackend {
    /** What happens to the puts from rank 1 to rank 2. */
    enum Defect {
        NONE,
        DROPS_PUTS,
        /** As on a link whose ends disagree on the MTU, only the first 9000 bytes and the signal arrive. */
        TRUNCATES_PUTS,
        REPORTS_LOSS,
        /** The network contradicts the trait that the backend declares. */
        DRAINS_ON_STREAM
    }

    static volatile Defect defect = Defect.NONE;

    /** Fewer than a rank has peers in the tests, so the link check must wait for room. */
    private static final int OUTBOX_ENTRIES = 2;

    private static final int JUMBO_FRAME_BYTES = 9000;
    private static final Duration CONNECT_TIMEOUT = Duration.ofSeconds(20);

    @Override
    public String name() {
        return "sockets";
    }

    @Override
    public Set<Trait> traits(Config config) {
        return Set.of(Trait.POLLS_OUTBOXES);
    }

    @Override
    public Availability probe() {
        return Availability.yes();
    }

    /** Each rank must be an island of its own. */
    @Override
    public Network connect(Request request) {
        Rendezvous rendezvous = request.rendezvous();
        List<Integer> peers = IntStream.range(0, rendezvous.ranks())
                .filter(peer -> peer != rendezvous.rank())
                .boxed()
                .toList();
        try (PeerSockets sockets = request.sockets().open(peers)) {
            List<byte[]> addresses = rendezvous.allGather(sockets.address());
            return new SocketNetwork(request, sockets.connect(addresses, CONNECT_TIMEOUT, request.faults()));
        }
    }

    /** One thread sends, and one thread for each peer receives. */
    private static final class SocketNetwork implements Network {
        private final Request request;
        private final Memory staging;
        private final List<Memory> rings = new ArrayList<>();
        private final Map<Integer, SocketChannel> connections;
        private final CompletableFuture<Void> sender;
        private final List<CompletableFuture<Void>> receivers = new ArrayList<>();
        private volatile boolean closing;

        SocketNetwork(Request request, Map<Integer, SocketChannel> connections) {
            this.request = request;
            this.connections = connections;
            staging = request.device().allocateHost(request.stagingBytes(), Memory.Sharing.PROCESSES);
            for (int i = 0; i < request.outboxes(); i++) {
                rings.add(request.device().allocateHost(Outbox.bytesFor(OUTBOX_ENTRIES), Memory.Sharing.THREADS));
            }
            for (SocketChannel channel : connections.values()) {
                try {
                    channel.configureBlocking(true);
                } catch (IOException e) {
                    throw new UncheckedIOException(e);
                }
                receivers.add(onNewThread(() -> receiveAll(channel.socket())));
            }
            sender = onNewThread(this::sendAll);
        }

        private static CompletableFuture<Void> onNewThread(Runnable work) {
            return CompletableFuture.runAsync(work, task -> new Thread(task).start());
        }

        @Override
        public boolean drainsOnStream() {
            return defect == Defect.DRAINS_ON_STREAM && request.rendezvous().rank() == 1;
        }

        private void sendAll() {
            long[] taken = new long[rings.size()];
            for (boolean lastPass = false; !lastPass; LockSupport.parkNanos(100_000)) {
                lastPass = closing;
                for (int i = 0; i < taken.length; i++) {
                    Outbox outbox = new Outbox(rings.get(i).view(0, Outbox.bytesFor(OUTBOX_ENTRIES)), OUTBOX_ENTRIES);
                    for (; outbox.isReady(taken[i]); outbox.retire(++taken[i])) {
                        send(outbox, taken[i]);
                    }
                }
            }
        }

        private void send(Outbox outbox, long put) {
            int peer = outbox.peer(put);
            Defect active = request.rendezvous().rank() == 1 && peer == 2 ? defect : Defect.NONE;
            try {
                if (active == Defect.REPORTS_LOSS) {
                    throw new IOException("the cable was pulled");
                } else if (active != Defect.DROPS_PUTS) {
                    byte[] bytes =
                            new byte[active == Defect.TRUNCATES_PUTS ? JUMBO_FRAME_BYTES : (int) outbox.bytes(put)];
                    staging.view(outbox.sourceOffset(put), bytes.length).get(bytes);
                    DataOutputStream out =
                            new DataOutputStream(connections.get(peer).socket().getOutputStream());
                    out.writeLong(outbox.destinationOffset(put));
                    out.writeInt(bytes.length);
                    out.write(bytes);
                    out.writeLong(outbox.signalOffset(put));
                    out.writeLong(outbox.signalValue(put));
                }
            } catch (IOException e) {
                request.faults().linkLost(peer, String.valueOf(e.getMessage()), e);
            }
        }

        private void receiveAll(Socket socket) {
            try {
                DataInputStream in = new DataInputStream(socket.getInputStream());
                while (true) {
                    long destination = in.readLong();
                    byte[] bytes = in.readNBytes(in.readInt());
                    staging.view(destination, bytes.length).put(bytes);
                    long signalOffset = in.readLong();
                    long signalValue = in.readLong();
                    if (signalOffset != Outbox.NO_SIGNAL) {
                        VarHandle.releaseFence();
                        staging.view(signalOffset, Long.BYTES).putLong(0, signalValue);
                    }
                }
            } catch (IOException e) {
                // One end has closed.
            }
        }

        @Override
        public Memory staging() {
            return staging;
        }

        @Override
        public long outboxAddress(int index) {
            return rings.get(index).address();
        }

        @Override
        public int outboxEntries() {
            return OUTBOX_ENTRIES;
        }

        @Override
        public long rowBytes() {
            return 0;
        }

        @Override
        public void close() {
            closing = true;
            sender.join();
            for (SocketChannel channel : connections.values()) {
                try {
                    channel.close();
                } catch (IOException e) {
                    throw new UncheckedIOException(e);
                }
            }
            receivers.forEach(CompletableFuture::join);
            rings.forEach(Memory::close);
            staging.close();
        }
    }
}
