package io.ep4j.internal.preflight;

import com.typesafe.config.Config;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Backend;
import io.ep4j.spi.Device;
import io.ep4j.spi.LinkProvider.Trait;
import io.ep4j.spi.Memory;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.PeerBackend;
import io.ep4j.spi.Rendezvous;
import io.ep4j.spi.Transport;
import io.ep4j.spi.TransportProvider;
import io.ep4j.topology.Finding;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;

/** Providers that declare what a test asks for, and can do nothing else. */
final class FakeProviders {
    private FakeProviders() {}

    static Backend peerBackend(String name, int priority, Trait... traits) {
        return new FakePeerBackend(name, priority, Set.of(traits), Availability.yes());
    }

    static Backend networkBackend(String name, int priority, Trait... traits) {
        return new FakeNetworkBackend(name, priority, Set.of(traits), Availability.yes());
    }

    /** Returns a backend that declares what IBGDA declares, and whose start has the given result. */
    static Backend gpuInitiatedBackend(String name, int priority, Availability started) {
        Set<Trait> traits = Set.of(Trait.GPU_INITIATED, Trait.NEEDS_RDMA, Trait.STAGES_ON_GPU, Trait.CANNOT_SHRINK);
        return new FakeNetworkBackend(name, priority, traits, started);
    }

    static TransportProvider transport(String name, int priority, Trait... traits) {
        return new FakeTransport(name, priority, Set.of(traits), Availability.yes());
    }

    record FakePeerBackend(String name, int autoPriority, Set<Trait> declared, Availability probe)
            implements PeerBackend {
        @Override
        public Set<Trait> traits(Config config) {
            return declared;
        }

        @Override
        public List<Memory> map(Rendezvous rendezvous, List<Integer> island, Device device, Memory mine) {
            throw new AssertionError("the preflight maps no window");
        }
    }

    record FakeNetworkBackend(String name, int autoPriority, Set<Trait> declared, Availability started)
            implements NetworkBackend {
        @Override
        public Set<Trait> traits(Config config) {
            return declared;
        }

        @Override
        public Set<String> nicDrivers() {
            return Set.of("mlx5");
        }

        @Override
        public Availability probe() {
            return Availability.yes();
        }

        @Override
        public Availability start(Proposal proposal, Consumer<Finding> findings) {
            if (declared.contains(Trait.GPU_INITIATED)) {
                findings.accept(Finding.info(
                        name + " started on " + proposal.plan().sites().get(0).nic(), ""));
            }
            return started;
        }

        @Override
        public Network connect(Request request) {
            throw new AssertionError("the preflight connects nothing");
        }
    }

    record FakeTransport(String name, int autoPriority, Set<Trait> declared, Availability probe)
            implements TransportProvider {
        @Override
        public Set<Trait> traits(Config config) {
            return declared;
        }

        @Override
        public Transport open(Transport.Request request) {
            throw new AssertionError("the preflight opens no transport");
        }
    }

    /** A provider as one could write it before providers declared anything. One class plays all three roles. */
    record UndeclaredProvider(String name) implements PeerBackend, NetworkBackend, TransportProvider {
        @Override
        public Availability probe() {
            return Availability.yes();
        }

        @Override
        public List<Memory> map(Rendezvous rendezvous, List<Integer> island, Device device, Memory mine) {
            throw new AssertionError("the preflight maps no window");
        }

        @Override
        public Network connect(Request request) {
            throw new AssertionError("the preflight connects nothing");
        }

        @Override
        public Transport open(Transport.Request request) {
            throw new AssertionError("the preflight opens no transport");
        }
    }
}
