package io.ep4j.internal.cli.doctor;

import com.typesafe.config.Config;
import io.ep4j.Channel;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.cluster.RdmaPort;
import io.ep4j.internal.discovery.Addresses;
import io.ep4j.internal.discovery.HostScanner;
import io.ep4j.internal.launch.JobInfo;
import io.ep4j.internal.net.RecordCodec;
import io.ep4j.internal.rendezvous.TcpRendezvous;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Rendezvous;
import io.ep4j.topology.Finding;
import io.ep4j.topology.NicChoice;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** Opens a group over the whole job and times a put over every directed link. */
final class LinkMeter {
    private static final long BYTES = 16L << 20;
    private static final int ROUNDS = 4;

    /** A directed link, in gigabits a second. The nominal rate is the rank's share of its port's. */
    record LinkRate(
            int from,
            int to,
            String via,
            double gbps,
            @Nullable Double nominalGbps) {
        boolean slow() {
            return nominalGbps != null && gbps < nominalGbps / 2;
        }

        @Override
        public String toString() {
            return String.format(Locale.ROOT, "%d->%d over %s at %.1f Gb/s", from, to, via, gbps)
                    + (nominalGbps == null ? "" : String.format(Locale.ROOT, " of %.1f", nominalGbps));
        }
    }

    record JobReport(Plan plan, List<LinkRate> links, List<Finding> findings) {}

    /** One rank's times from each peer, its port's rate, and what it found on its host. */
    record RankMeasurement(List<Long> nanos, int megabits, List<Finding> findings) {}

    private LinkMeter() {}

    static JobReport measure(
            JobInfo jobInfo, GroupOptions options, Config config, HostReport own, HostScanner scanner) {
        GroupSpec spec = GroupSpec.builder()
                .experts(jobInfo.ranks())
                .topK(1)
                .hidden(128)
                .maxTokens(512)
                .channelBytes(2 * BYTES)
                .build();
        Plan plan;
        List<Long> nanos;
        try (ExpertGroup group = ExpertGroup.open(spec, options.withName("doctor"))) {
            plan = group.plan();
            nanos = time(group);
        }
        RankMeasurement mine = new RankMeasurement(
                nanos, megabits(plan, jobInfo.rank(), own.host, scanner), List.copyOf(own.findings));
        try (Rendezvous all = TcpRendezvous.join(jobInfo, "doctor's report", List.of(), scanner.name(), config)) {
            return evaluate(
                    plan,
                    all.allGather(RecordCodec.encode(mine)).stream()
                            .map(bytes -> RecordCodec.decode(bytes, RankMeasurement.class))
                            .toList());
        }
    }

    /** In each step every rank sends to the one that many places on, so each port carries one put each way. */
    private static List<Long> time(ExpertGroup group) {
        int ranks = group.ranks();
        List<Long> nanos = new ArrayList<>(Collections.nCopies(ranks, Long.MAX_VALUE));
        for (int step = 1; step < ranks; step++) {
            Channel out = group.channel((group.rank() + step) % ranks);
            Channel in = group.channel((group.rank() - step + ranks) % ranks);
            for (int round = 0; round < ROUNDS; round++) {
                long start = System.nanoTime();
                in.signal();
                out.await();
                out.putWithSignal(BYTES, 0, BYTES);
                in.await();
                group.synchronize();
                nanos.set(in.peer(), Math.min(nanos.get(in.peer()), System.nanoTime() - start));
            }
        }
        group.check();
        return nanos;
    }

    private static int megabits(Plan plan, int rank, Host host, HostScanner scanner) {
        Site site = plan.sites().get(rank);
        NicChoice nic = site.nic();
        boolean rdma = nic != null && !plan.network().equals("tcp");
        long sharers = plan.sites().stream()
                .filter(other -> other.host() == site.host() && (!rdma || Objects.equals(other.nic(), nic)))
                .count();
        int rate = rdma
                ? host.ports().stream()
                        .filter(port -> nic != null
                                && !port.software()
                                && port.device().equals(nic.device())
                                && port.port() == nic.port())
                        .mapToInt(RdmaPort::megabitsPerSecond)
                        .sum()
                : scanner.megabitsPerSecond(Addresses.interfaceOf(site.address()));
        return (int) (rate / sharers);
    }

    static JobReport evaluate(Plan plan, List<RankMeasurement> reports) {
        List<LinkRate> links = new ArrayList<>();
        Map<Finding, List<Integer>> found = new LinkedHashMap<>();
        for (List<Integer> island : plan.islands()) {
            for (int from : island) {
                for (int to = 0; to < plan.ranks(); to++) {
                    boolean peer = island.contains(to);
                    boolean wire = !peer
                            && plan.sites().get(from).host()
                                    != plan.sites().get(to).host();
                    int nominal = wire
                            ? Math.min(
                                    reports.get(from).megabits(),
                                    reports.get(to).megabits())
                            : 0;
                    if (from != to) {
                        double gbps = Math.round(
                                        800.0 * BYTES / reports.get(to).nanos().get(from))
                                / 100.0;
                        links.add(new LinkRate(
                                from,
                                to,
                                peer ? "peer memory" : plan.transport(from, to),
                                gbps,
                                nominal == 0 ? null : nominal / 1e3));
                    }
                }
                reports.get(from)
                        .findings()
                        .forEach(finding -> found.computeIfAbsent(finding, same -> new ArrayList<>())
                                .add(from));
            }
        }
        List<Finding> findings = new ArrayList<>();
        found.forEach((finding, ranks) -> findings.add(
                new Finding(finding.severity(), Format.ranks(ranks) + ": " + finding.message(), finding.fix())));
        plan.findings().stream()
                .filter(finding -> found.keySet().stream()
                        .noneMatch(told -> finding.message().endsWith(told.message())))
                .forEach(findings::add);
        List<LinkRate> slow = links.stream().filter(LinkRate::slow).toList();
        if (!slow.isEmpty()) {
            findings.add(Finding.warning(
                    slow.size() + " of " + links.size() + " links run at under half their nominal rate: "
                            + Format.joinFirst(slow, ", "),
                    "check cables, PCIe widths, the MTU and other traffic; over tcp, one core may be the limit"));
        }
        return new JobReport(plan, links, findings);
    }
}
