package io.ep4j.internal.proxy;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.spi.Availability;
import io.ep4j.spi.Network;
import io.ep4j.spi.NetworkBackend;
import io.ep4j.spi.Rendezvous;
import io.ep4j.spi.TransportProvider;
import io.ep4j.topology.Site;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Set;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Decides where the staging lives, and opens a {@link ProxyNetwork} on it. */
public final class ProxyBackend implements NetworkBackend {
    private static final Logger LOG = LoggerFactory.getLogger(ProxyBackend.class);

    @Override
    public String name() {
        return "proxy";
    }

    @Override
    public int autoPriority() {
        return 100;
    }

    @Override
    public Set<Trait> traits(Config config) {
        return Set.of(Trait.USES_TRANSPORTS);
    }

    @Override
    public Availability probe() {
        return Availability.yes();
    }

    @Override
    public Network connect(Request request) {
        Rendezvous rendezvous = request.rendezvous();
        List<byte[]> objections = rendezvous.agree("set up its proxy", () -> objectionToGpuStaging(request));
        ProxyOptions options = ProxyOptions.of(request);
        String objection = objections.stream()
                .filter(text -> text.length > 0)
                .map(text -> new String(text, StandardCharsets.UTF_8))
                .findFirst()
                .orElse(null);
        if (objection == null) {
            try {
                return ProxyNetwork.open(request, options, true);
            } catch (SetupException e) {
                // Every rank is here, or none: each step of open ends in an agreement.
                objection = e.getMessage();
            }
        }
        if (options.staging() == ProxyOptions.StagingLocation.GPU) {
            throw new SetupException("proxy.staging is gpu, but " + objection + "; or set proxy.staging = auto");
        }
        if (rendezvous.rank() == 0 && request.device().asynchronous()) {
            LOG.info("The proxy stages through pinned host memory: {}", objection);
        }
        return ProxyNetwork.open(request, options, false);
    }

    /** Checks this rank's config and transports, and returns why its staging cannot be on a GPU, or nothing. */
    private static byte[] objectionToGpuStaging(Request request) {
        int rank = request.rendezvous().rank();
        ProxyOptions options = ProxyOptions.of(request);
        List<TransportPeers> routes = TransportPeers.of(request.plan(), rank);
        String objection = "";
        if (options.staging() == ProxyOptions.StagingLocation.HOST) {
            objection = "proxy.staging is host";
        } else if (!request.device().asynchronous()) {
            objection = "rank " + rank + " runs on the CPU; give it a GPU";
        } else {
            Site site = request.plan().sites().get(rank);
            for (TransportPeers transportPeers : routes) {
                TransportProvider provider = transportPeers.provider();
                Availability reach = provider.probeGpuMemory(site, request.config());
                if (!reach.available()) {
                    objection = "on rank " + rank + ", " + reach;
                }
            }
        }
        return objection.getBytes(StandardCharsets.UTF_8);
    }
}
