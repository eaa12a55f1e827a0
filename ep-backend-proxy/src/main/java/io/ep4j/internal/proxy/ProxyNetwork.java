package io.ep4j.internal.proxy;

import io.ep4j.internal.proxy.wire.Mesh;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.Outbox;
import io.ep4j.spi.Rendezvous;
import io.ep4j.spi.Transport;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Owns a rank's staging, outboxes, transports and proxy thread, and sets them up in step with the other ranks. */
final class ProxyNetwork implements Network {
    private static final Logger LOG = LoggerFactory.getLogger(ProxyNetwork.class);
    private static final byte[] NOTHING = {};

    private final NetworkBackend.Request request;
    private final ProxyOptions options;
    private final Rendezvous rendezvous;
    private final int rank;
    private final List<Integer> peers;
    private final LinkStates links;
    private final LinkCheck check;

    /** Closed from the front, so the last one opened goes first. */
    private final Deque<AutoCloseable> owned = new ArrayDeque<>();

    private final List<Memory> rings = new ArrayList<>();
    private final Map<String, Transport> transports = new HashMap<>();
    private final Map<Integer, LinkCounters> counters = new HashMap<>();
    private @Nullable Memory staging;
    private @Nullable Mesh mesh;
    private @Nullable ProxyThread proxyThread;

    private ProxyNetwork(NetworkBackend.Request request, ProxyOptions options) {
        this.request = request;
        this.options = options;
        rendezvous = request.rendezvous();
        rank = rendezvous.rank();
        peers = TransportPeers.peersOf(request.plan(), rank);
        links = new LinkStates(request.plan(), rank, request.faults());
        check = new LinkCheck(request.stagingBytes(), rank, request.plan().ranks());
    }

    /** Every rank calls it, and all fail alike. */
    static ProxyNetwork open(NetworkBackend.Request request, ProxyOptions options, boolean stagingOnGpu) {
        ProxyNetwork network = new ProxyNetwork(request, options);
        try {
            network.setUp(stagingOnGpu);
            return network;
        } catch (RuntimeException | Error e) {
            network.links.abandonAll();
            network.close();
            throw e;
        }
    }

    private void setUp(boolean stagingOnGpu) {
        List<byte[]> lifelineAddresses = rendezvous.agree("open its transports", () -> {
            allocate(stagingOnGpu);
            TransportPeers.of(request.plan(), rank).forEach(this::openTransport);
            mesh = own(new Mesh(rank, peers, request.plan(), request.config()));
            return mesh.address();
        });
        for (String name : TransportPeers.transportsOf(request.plan())) {
            Transport transport = transports.get(name);
            List<byte[]> addresses =
                    rendezvous.agree("address its transport", () -> transport == null ? NOTHING : transport.address());
            step("reach its peers", () -> {
                if (transport != null) {
                    transport.connect(addresses);
                }
            });
        }
        step("reach its peers", () -> {
            own(new Lifelines(
                    rank,
                    Objects.requireNonNull(mesh).connect(lifelineAddresses, options.connectTimeout(), links),
                    links));
        });
        step("use its links", this::startAndCheck);
        links.established();
    }

    private void step(String what, Runnable work) {
        rendezvous.agree(what, () -> {
            work.run();
            links.requireAllUp();
            return NOTHING;
        });
    }

    private void allocate(boolean stagingOnGpu) {
        Device device = request.device();
        staging = own(
                stagingOnGpu
                        ? device.allocate(check.stagingBytes(), Memory.Sharing.PROCESSES)
                        : device.allocateHost(check.stagingBytes(), Memory.Sharing.PROCESSES));
        for (int i = 0; i < request.outboxes(); i++) {
            rings.add(own(device.allocateHost(Outbox.bytesFor(options.outboxEntries()), Memory.Sharing.THREADS)));
        }
    }

    private void openTransport(TransportPeers transportPeers) {
        Transport transport = transportPeers
                .provider()
                .open(new Transport.Request(
                        rank,
                        transportPeers.peers(),
                        request.plan(),
                        request.device(),
                        staging(),
                        options.queueDepth(),
                        options.connectTimeout(),
                        request.config(),
                        links));
        transports.put(transportPeers.provider().name(), own(transport));
    }

    private void startAndCheck() {
        int entries = options.outboxEntries();
        List<OutboxReader> backlogs = new ArrayList<>();
        for (Memory ring : rings) {
            backlogs.add(new OutboxReader(ring.view(0, Outbox.bytesFor(entries)), entries, request.stagingBytes()));
        }
        backlogs.add(check.prepare(request.device(), staging(), peers, options.timeout()));
        List<PeerQueue> queues = new ArrayList<>();
        for (int peer : peers) {
            Transport transport =
                    Objects.requireNonNull(transports.get(request.plan().transport(rank, peer)));
            queues.add(new PeerQueue(peer, transport, options.queueDepth()));
        }
        queues.forEach(queue -> counters.put(queue.peer(), queue.totals));
        proxyThread = own(new ProxyThread(rank, backlogs, queues, List.copyOf(transports.values()), links, options));
        proxyThread.start();
        check.await(request.device(), staging(), peers, links, options.connectTimeout());
    }

    private <T extends AutoCloseable> T own(T resource) {
        owned.push(resource);
        return resource;
    }

    @Override
    public Memory staging() {
        return Objects.requireNonNull(staging);
    }

    @Override
    public long outboxAddress(int index) {
        return rings.get(index).address();
    }

    @Override
    public int outboxEntries() {
        return options.outboxEntries();
    }

    @Override
    public long rowBytes() {
        return Objects.requireNonNull(proxyThread).rowBytes();
    }

    @Override
    public @Nullable LinkCounters counters(int peer) {
        return counters.get(peer);
    }

    @Override
    public void abandon() {
        links.abandonAll();
        transports.values().forEach(Transport::abandon);
    }

    @Override
    public synchronized void close() {
        while (!owned.isEmpty()) {
            AutoCloseable resource = owned.pop();
            try {
                resource.close();
            } catch (ProxyThread.StuckException e) {
                // The thread may yet touch the transports and the memory, so they must outlive it.
                LOG.warn("Rank {} leaks its network: {}", rank, e.getMessage());
                owned.removeIf(rest -> !(rest instanceof Lifelines));
            } catch (Exception e) {
                LOG.warn("Rank {} could not close a part of its network", rank, e);
            }
        }
    }
}
