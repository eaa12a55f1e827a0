package io.ep4j.internal.planner;

import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.NicConfig;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.cluster.RdmaPort.LinkLayer;
import io.ep4j.internal.cluster.RdmaPort.PortState;
import io.ep4j.spi.Availability;
import io.ep4j.topology.Finding;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.IntStream;

/** Which of a host's RDMA ports are fit for use, and why the others are not. */
public final class RdmaPortFilter {
    private final List<RdmaPort> ports;
    private final Availability[] verdicts;
    private final List<Finding> findings = new ArrayList<>();

    public RdmaPortFilter(Host host, NicConfig rules) {
        ports = host.ports();
        verdicts = new Availability[ports.size()];
        Arrays.fill(verdicts, Availability.yes());
        String layer = rules.linkLayer();
        drop(false, port -> unless(!rules.allows(port), "network.nics leaves it out", "add it there"));
        drop(
                false,
                port -> unless(
                        !layer.equals("auto")
                                && port.layer() != LinkLayer.UNKNOWN
                                && !port.layer().name().equalsIgnoreCase(layer),
                        "it is " + port.layer() + ", and network.link-layer is " + layer,
                        "change that key or the profile"));
        drop(
                false,
                port -> unless(
                        port.state() == PortState.DOWN,
                        "it is down",
                        "if it should be up, check its cable and switch port"));
        drop(
                true,
                port -> unless(
                        port.state() == PortState.WAITING,
                        "no subnet manager has configured it",
                        "start opensm, or the switch's"));
        drop(true, RdmaPort::access);
        boolean hardware = kept().stream().anyMatch(port -> !port.software());
        drop(
                false,
                port -> unless(hardware && port.software(), "it is emulated in software", "name it in network.nics"));
        RdmaPort typical = typical();
        drop(
                true,
                port -> unless(
                        port.megabitsPerSecond() > 0
                                && port.megabitsPerSecond() * 100L
                                        < (long) typical.megabitsPerSecond() * rules.slowNicPercent(),
                        "at " + port.rate() + " it is far slower than the other ports' " + typical.rate(),
                        "if it is for management, list the others in network.nics; else check its cable"));
        Map<LinkLayer, Long> bandwidth = new EnumMap<>(LinkLayer.class);
        kept().stream()
                .filter(port -> port.layer() != LinkLayer.UNKNOWN)
                .forEach(port -> bandwidth.merge(port.layer(), port.megabitsPerSecond() + 1L, Long::sum));
        LinkLayer main = bandwidth.entrySet().stream()
                .max(Map.Entry.comparingByValue())
                .map(Map.Entry::getKey)
                .orElse(LinkLayer.UNKNOWN);
        drop(
                false,
                port -> unless(
                        port.layer() != LinkLayer.UNKNOWN && port.layer() != main,
                        "it is " + port.layer() + ", and most bandwidth is on " + main,
                        "set network.link-layer to choose"));
        if (!ports.isEmpty() && kept().isEmpty()) {
            findings.add(Finding.warning(
                    "no RDMA port is usable, so other hosts are reached over tcp", "mend one of the ports"));
        }
    }

    /** Returns the places, in the host's list, of the ports that are fit for use. */
    public List<Integer> usable() {
        return IntStream.range(0, ports.size())
                .filter(i -> verdicts[i].available())
                .boxed()
                .toList();
    }

    public Availability status(int port) {
        return verdicts[port];
    }

    public List<Finding> findings() {
        return List.copyOf(findings);
    }

    private List<RdmaPort> kept() {
        return usable().stream().map(ports::get).toList();
    }

    /** Returns the slowest of the fastest ports that together have half of the bandwidth. */
    private RdmaPort typical() {
        long left = kept().stream().mapToLong(RdmaPort::megabitsPerSecond).sum() / 2;
        for (RdmaPort port : kept().stream()
                .sorted(Comparator.comparingInt(RdmaPort::megabitsPerSecond).reversed())
                .toList()) {
            left -= port.megabitsPerSecond();
            if (left <= 0) {
                return port;
            }
        }
        return RdmaPort.named("none", 1);
    }

    private void drop(boolean warn, Function<RdmaPort, Availability> test) {
        for (int i : usable()) {
            verdicts[i] = test.apply(ports.get(i));
            if (!verdicts[i].available()) {
                findings.add(new Finding(
                        warn ? Finding.Severity.WARNING : Finding.Severity.INFO,
                        ports.get(i).name() + " is not used: " + verdicts[i].reason(),
                        verdicts[i].fix()));
            }
        }
    }

    private static Availability unless(boolean unfit, String reason, String fix) {
        return unfit ? Availability.no(reason, fix) : Availability.yes();
    }
}
