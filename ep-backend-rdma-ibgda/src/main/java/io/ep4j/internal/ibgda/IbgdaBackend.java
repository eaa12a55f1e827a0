package io.ep4j.internal.ibgda;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.config.Settings;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.topology.Finding;
import java.util.Set;
import java.util.function.Consumer;

/**
 * The network backend {@code ibgda}, in which the GPU posts RDMA writes through NVSHMEM. This class probes for NVSHMEM,
 * starts it once a plan has chosen this backend, and opens an {@link IbgdaNetwork}.
 */
public final class IbgdaBackend implements NetworkBackend {
    static final String PEER_TRANSPORT = "ibgda.peer-transport";

    private final SearchPaths searchPaths;
    private final Nvshmem nvshmem;

    public IbgdaBackend() {
        this(SearchPaths.current(), Nvshmem.INSTANCE);
    }

    IbgdaBackend(SearchPaths searchPaths, Nvshmem nvshmem) {
        this.searchPaths = searchPaths;
        this.nvshmem = nvshmem;
    }

    @Override
    public String name() {
        return "ibgda";
    }

    @Override
    public int autoPriority() {
        return 200;
    }

    /**
     * NVSHMEM keeps the staging in its heap on the GPU. It cannot lose a process or start twice in one process, so it
     * cannot serve a shrunk group. Its peer transport, which is for tests on one machine, needs no NIC.
     */
    @Override
    public Set<Trait> traits(Config config) {
        return config.getBoolean(PEER_TRANSPORT)
                ? Set.of(Trait.GPU_INITIATED, Trait.STAGES_ON_GPU, Trait.CANNOT_SHRINK)
                : Set.of(Trait.GPU_INITIATED, Trait.STAGES_ON_GPU, Trait.CANNOT_SHRINK, Trait.NEEDS_RDMA);
    }

    @Override
    public Set<String> nicDrivers() {
        return Set.of("mlx5");
    }

    @Override
    public Availability probe() {
        return probe(Settings.defaults());
    }

    /**
     * Checks only that the needed files exist. The planner checks the NIC and the GPU's driver, from {@link #traits}.
     */
    @Override
    public Availability probe(Config config) {
        try {
            nvshmem.requireUsable();
            NvshmemInstallation installation = NvshmemInstallation.find(searchPaths, config);
            if (!installation.hasIbgda() && !config.getBoolean(PEER_TRANSPORT)) {
                return Availability.no(
                        installation.library() + " has no nvshmem_transport_ibgda.so beside it",
                        "install NVIDIA's build of NVSHMEM, or build it with NVSHMEM_IBGDA_SUPPORT=1");
            }
            new DrainModule(searchPaths, installation, config).requireObtainable();
            return Availability.yes();
        } catch (UnavailableException e) {
            return e.availability();
        }
    }

    @Override
    public Availability start(Proposal proposal, Consumer<Finding> findings) {
        try {
            new NvshmemStartup(searchPaths, nvshmem, proposal).run().forEach(findings);
            return Availability.yes();
        } catch (UnavailableException e) {
            return e.availability();
        } catch (SetupException e) {
            return UnavailableException.of(e).availability();
        }
    }

    @Override
    public Network connect(Request request) {
        return IbgdaNetwork.open(request, nvshmem);
    }
}
