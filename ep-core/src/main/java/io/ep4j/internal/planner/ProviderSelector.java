package io.ep4j.internal.planner;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.cluster.AvailableProviders;
import io.ep4j.internal.cluster.ProviderInfo;
import io.ep4j.internal.cluster.ProviderInfo.Kind;
import io.ep4j.internal.cluster.RankResources;
import io.ep4j.internal.cluster.Topology;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Availability;
import io.ep4j.spi.LinkProvider.Trait;
import io.ep4j.topology.Finding;
import java.util.List;
import java.util.Map;
import java.util.function.IntFunction;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Chooses backends and transports by what they declare. A provider must run on every rank, so rank 0's class path
 * supplies the candidates. The availability of each {@link ProviderInfo} that this class returns is that of the whole
 * group.
 */
final class ProviderSelector {
    private final Topology topology;
    private final Config config;
    private final NicTable nics;
    private final Map<String, Availability> excludedBackends;
    private final PlanNotes notes;
    private final AvailableProviders installed;

    ProviderSelector(
            Topology topology,
            Config config,
            NicTable nics,
            Map<String, Availability> excludedBackends,
            PlanNotes notes) {
        this.topology = topology;
        this.config = config;
        this.nics = nics;
        this.excludedBackends = excludedBackends;
        this.notes = notes;
        installed = topology.member(0).providers();
    }

    /**
     * Returns the provider that the config names, or null if the config says {@code auto}.
     *
     * @param acrossHosts whether the provider must reach from one host to another
     */
    @Nullable
    ProviderInfo named(Kind kind, boolean acrossHosts) {
        String name = config.getString(kind.key);
        if (name.equals("auto")) {
            return null;
        }
        ProviderInfo provider = installed.find(kind, name);
        // Simulated hosts share one real host, where a provider that is named may serve them.
        if (acrossHosts
                && provider.has(Trait.SAME_HOST_ONLY)
                && topology.ranksBy(member -> member.host().id()).size() > 1) {
            throw new SetupException(kind.key + " is " + name + ", but the ranks are on several hosts; set it to auto");
        }
        return check(provider, kind != Kind.TRANSPORT || nics.anyPorts());
    }

    /**
     * Returns the provider with the highest priority that passes the filter and can run. If none can run, returns the
     * one with the highest priority, which says why it cannot.
     *
     * @param description what to call such a provider if none is installed
     */
    ProviderInfo best(Kind kind, boolean acrossHosts, String description, Predicate<ProviderInfo> filter) {
        List<ProviderInfo> candidates =
                candidates(kind, acrossHosts).filter(filter).toList();
        if (candidates.isEmpty()) {
            return ProviderInfo.missing(kind, description, "add the jar of one, as docs/install.md describes");
        }
        return candidates.stream().filter(ProviderInfo::available).findFirst().orElse(candidates.get(0));
    }

    /** Returns the name of the transport between hosts, or of the transport between the islands of one host. */
    String transport(boolean acrossHosts) {
        ProviderInfo named = named(Kind.TRANSPORT, acrossHosts);
        ProviderInfo chosen = named != null ? named : best(Kind.TRANSPORT, acrossHosts, "suitable", any -> true);
        boolean usesRdma = chosen.has(Trait.NEEDS_RDMA) && nics.anyPorts();
        if (named != null) {
            explainNamed(named);
        } else if (chosen.available()) {
            explainAuto(chosen, acrossHosts);
        }
        if (usesRdma) {
            nics.explain(notes);
        }
        if (!chosen.available()) {
            boolean rdmaFailed = usesRdma && !onEveryRank(nics::rdmaStatus).available();
            throw new SetupException("transport " + chosen.name()
                    + (rdmaFailed ? " cannot use RDMA: " : " is unavailable: ") + chosen.availability());
        }
        return chosen.name();
    }

    private void explainNamed(ProviderInfo transport) {
        String name = transport.name();
        notes.reasons.add("proxy.transport asks for " + name);
        if (nics.anyPorts() && name.equals(installed.fallbackLabel(Kind.TRANSPORT))) {
            notes.add(Finding.warning(name + " is in use although there is RDMA", "set proxy.transport = auto"));
        }
    }

    /** Says why {@code auto} took a transport, and warns if it had to pass over one that the hardware could serve. */
    private void explainAuto(ProviderInfo chosen, boolean acrossHosts) {
        String joins = chosen.name() + (acrossHosts ? " joins the hosts" : " joins the islands of a host");
        ProviderInfo first = candidates(Kind.TRANSPORT, acrossHosts).findFirst().orElseThrow();
        Availability passedOver = first.availability();
        if (first.available()) {
            notes.reasons.add(joins + (first.has(Trait.NEEDS_RDMA) ? ": every rank has a usable RDMA port" : ""));
        } else if (!first.has(Trait.NEEDS_RDMA)) {
            notes.add(Finding.warning(joins + ": " + passedOver.reason(), passedOver.fix()));
        } else {
            if (nics.anyPorts()) {
                nics.explain(notes);
                String message = "falling back to " + chosen.name() + " although there is RDMA: " + passedOver.reason();
                notes.add(Finding.warning(message, passedOver.fix()));
            }
            notes.reasons.add(joins + ": " + passedOver.reason());
        }
    }

    private Stream<ProviderInfo> candidates(Kind kind, boolean acrossHosts) {
        return installed
                .autoCandidates(kind)
                .filter(provider -> !acrossHosts || !provider.has(Trait.SAME_HOST_ONLY))
                .map(provider -> check(provider, true));
    }

    /**
     * Returns the provider with its availability on the whole group: its hardware first, and then each rank's probe.
     */
    private ProviderInfo check(ProviderInfo provider, boolean checkHardware) {
        Availability excluded = provider.kind() == Kind.NETWORK_BACKEND ? excludedBackends.get(provider.name()) : null;
        if (excluded != null) {
            return provider.with(excluded);
        }
        return provider.with(onEveryRank(rank -> {
            Availability hardware = checkHardware ? hardwareStatus(provider, rank) : Availability.yes();
            ProviderInfo own = topology.member(rank).providers().find(provider.kind(), provider.name());
            return hardware.available() ? own.availability() : hardware;
        }));
    }

    private Availability hardwareStatus(ProviderInfo provider, int rank) {
        RankResources member = topology.member(rank);
        boolean needsRdma = provider.has(Trait.NEEDS_RDMA);
        if (provider.has(Trait.GPU_INITIATED) && (needsRdma || !member.hasGpu())) {
            if (!member.host().gpuInitiatedRdma().available()) {
                return member.host().gpuInitiatedRdma();
            }
            if (!member.hasGpu()) {
                return Availability.no("there is no GPU", provider.label() + " is for GPUs");
            }
        }
        Availability rdma = needsRdma ? nics.rdmaStatus(rank) : Availability.yes();
        List<String> drivers = provider.nicDrivers();
        String driver = nics.driver(rank);
        if (!needsRdma || !rdma.available() || drivers.isEmpty() || driver.isEmpty() || drivers.contains(driver)) {
            return rdma;
        }
        return Availability.no(
                "the NIC's driver is " + driver + ", and " + provider.label() + " needs "
                        + String.join(" or ", drivers),
                installed.fallbackLabel(provider.kind()) + " does the same job");
    }

    /** Returns whether every rank passes a test. A failure names all ranks that fail as the first failing rank does. */
    private Availability onEveryRank(IntFunction<Availability> test) {
        for (Map.Entry<Availability, List<Integer>> group :
                Topology.groupRanks(topology.ranks(), test).entrySet()) {
            Availability status = group.getKey();
            if (!status.available()) {
                return Availability.no("on " + Format.ranks(group.getValue()) + ", " + status.reason(), status.fix());
            }
        }
        return Availability.yes();
    }
}
