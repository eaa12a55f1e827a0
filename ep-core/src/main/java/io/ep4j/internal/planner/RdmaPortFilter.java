package io.ep4j.internal.planner;

import static io.ep4j.topology.Finding.Severity.INFO;
import static io.ep4j.topology.Finding.Severity.WARNING;

import io.ep4j.internal.cluster.AvailableProviders;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.internal.cluster.ProviderInfo;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.RdmaPort.LinkLayer;
import io.ep4j.internal.cluster.RdmaPort.PortState;
import io.ep4j.spi.Availability;
import io.ep4j.topology.Finding;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Comparator;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * Decides which RDMA ports of a host are usable, and records why the others are not. The rules apply in order, and each
 * rule sees only the ports that the earlier rules kept.
 */
public final class RdmaPortFilter {
    private final List<RdmaPort> ports;
    private final Availability[] statuses;
    private final List<Finding> findings = new ArrayList<>();

    public RdmaPortFilter(Host host, NicConfig config) {
        ports = host.ports();
        statuses = new Availability[ports.size()];
        Arrays.fill(statuses, Availability.yes());
        rejectByConfig(config);
        rejectBroken();
        rejectEmulated();
        rejectSlow(config.slowNicPercent());
        rejectMinorityLayers();
    }

    /** Returns the indexes, in {@link Host#ports()}, of the usable ports. */
    public List<Integer> usable() {
        return IntStream.range(0, ports.size())
                .filter(i -> statuses[i].available())
                .boxed()
                .toList();
    }

    /** Returns whether the port at an index of {@link Host#ports()} is usable. */
    public Availability status(int port) {
        return statuses[port];
    }

    /**
     * Returns a finding for each rejected port, and a warning if all ports were rejected.
     *
     * @param providers supplies the name of the transport that then replaces RDMA
     */
    public List<Finding> findings(AvailableProviders providers) {
        List<Finding> all = new ArrayList<>(findings);
        if (!ports.isEmpty() && usable().isEmpty()) {
            String message = "no RDMA port is usable, so other hosts are reached over ";
            all.add(Finding.warning(
                    message + providers.fallbackLabel(ProviderInfo.Kind.TRANSPORT), "mend one of the ports"));
        }
        return all;
    }

    private void rejectByConfig(NicConfig config) {
        String wanted = config.linkLayer();
        reject(INFO, port -> !config.allows(port), "network.nics leaves it out", "add it there");
        if (!wanted.equals("auto")) {
            rejectOtherLayers(wanted, "network.link-layer is " + wanted, "change that key or the profile");
        }
    }

    private void rejectBroken() {
        Predicate<RdmaPort> down = port -> port.state() == PortState.DOWN;
        Predicate<RdmaPort> waiting = port -> port.state() == PortState.WAITING;
        reject(INFO, down, "it is down", "if it should be up, check its cable and switch port");
        reject(WARNING, waiting, "no subnet manager has configured it", "start opensm, or the switch's");
        reject(WARNING, port -> !port.access().available(), RdmaPort::access);
    }

    /** Rejects software devices, such as Soft-RoCE, if a hardware port is left. */
    private void rejectEmulated() {
        if (!kept().allMatch(RdmaPort::software)) {
            reject(INFO, RdmaPort::software, "it is emulated in software", "name it in network.nics");
        }
    }

    /** Rejects ports that are much slower than the typical port. These are usually management ports. */
    private void rejectSlow(int percent) {
        RdmaPort typical = typicalPort();
        long minimum = (long) typical.megabitsPerSecond() * percent;
        reject(
                WARNING,
                port -> port.megabitsPerSecond() > 0 && port.megabitsPerSecond() * 100L < minimum,
                port -> Availability.no(
                        "at " + port.rate() + " it is far slower than the other ports' " + typical.rate(),
                        "if it is for management, list the others in network.nics; else check its cable"));
    }

    /** Returns the slowest of the fastest ports that together have half of the bandwidth. */
    private RdmaPort typicalPort() {
        long left = kept().mapToLong(RdmaPort::megabitsPerSecond).sum() / 2;
        Comparator<RdmaPort> slowestFirst = Comparator.comparingInt(RdmaPort::megabitsPerSecond);
        for (RdmaPort port : kept().sorted(slowestFirst.reversed()).toList()) {
            left -= port.megabitsPerSecond();
            if (left <= 0) {
                return port;
            }
        }
        return RdmaPort.named("none", 1);
    }

    /** Keeps only the link layer with the most bandwidth, because ports of different layers cannot reach each other. */
    private void rejectMinorityLayers() {
        Map<LinkLayer, Long> bandwidth = new EnumMap<>(LinkLayer.class);
        // Adding 1 lets the number of ports decide where their rates are unknown.
        kept().forEach(port -> bandwidth.merge(port.layer(), port.megabitsPerSecond() + 1L, Long::sum));
        bandwidth.remove(LinkLayer.UNKNOWN);
        if (bandwidth.size() > 1) {
            LinkLayer main = Collections.max(bandwidth.entrySet(), Map.Entry.comparingByValue())
                    .getKey();
            rejectOtherLayers(main.name(), "most bandwidth is on " + main, "set network.link-layer to choose");
        }
    }

    private void rejectOtherLayers(String layer, String reason, String fix) {
        reject(
                INFO,
                port -> port.layer() != LinkLayer.UNKNOWN
                        && !port.layer().name().equalsIgnoreCase(layer),
                port -> Availability.no("it is " + port.layer() + ", and " + reason, fix));
    }

    private Stream<RdmaPort> kept() {
        return usable().stream().map(ports::get);
    }

    private void reject(Finding.Severity severity, Predicate<RdmaPort> unusable, String reason, String fix) {
        reject(severity, unusable, port -> Availability.no(reason, fix));
    }

    private void reject(Finding.Severity severity, Predicate<RdmaPort> unusable, Function<RdmaPort, Availability> why) {
        for (int i : usable()) {
            RdmaPort port = ports.get(i);
            if (unusable.test(port)) {
                Availability status = why.apply(port);
                statuses[i] = status;
                findings.add(new Finding(severity, port.name() + " is not used: " + status.reason(), status.fix()));
            }
        }
    }
}
