package io.ep4j.topology;

import io.ep4j.LibraryMade;
import io.ep4j.internal.text.Format;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** How a group communicates, and why: its path, islands, backends, transports and capacity. A plan is immutable. */
@LibraryMade
public final class Plan {
    private final DataPath path;
    private final List<List<Integer>> islands;
    private final List<Site> sites;
    private final String networkBackend;
    private final String decodeBackend;
    private final String localTransport;
    private final String remoteTransport;
    private final List<String> reasons;
    private final List<Finding> findings;
    private final List<RowCapacity> capacity;

    public Plan(
            DataPath path,
            List<List<Integer>> islands,
            List<Site> sites,
            String networkBackend,
            String decodeBackend,
            String localTransport,
            String remoteTransport,
            List<String> reasons,
            List<Finding> findings) {
        this.path = path;
        this.islands = islands.stream().map(List::copyOf).toList();
        this.sites = List.copyOf(sites);
        this.networkBackend = networkBackend;
        this.decodeBackend = decodeBackend;
        this.localTransport = localTransport;
        this.remoteTransport = remoteTransport;
        this.reasons = List.copyOf(reasons);
        this.findings = List.copyOf(findings);
        this.capacity = List.of();
    }

    private Plan(Plan from, List<Finding> findings, List<RowCapacity> capacity) {
        this.path = from.path;
        this.islands = from.islands;
        this.sites = from.sites;
        this.networkBackend = from.networkBackend;
        this.decodeBackend = from.decodeBackend;
        this.localTransport = from.localTransport;
        this.remoteTransport = from.remoteTransport;
        this.reasons = from.reasons;
        this.findings = List.copyOf(findings);
        this.capacity = List.copyOf(capacity);
    }

    /** Makes a plan with one backend for both protocols, and no findings. */
    public Plan(
            DataPath path,
            List<List<Integer>> islands,
            List<Site> sites,
            String networkBackend,
            String localTransport,
            String remoteTransport,
            List<String> reasons) {
        this(path, islands, sites, networkBackend, networkBackend, localTransport, remoteTransport, reasons, List.of());
    }

    public DataPath path() {
        return path;
    }

    /**
     * Returns the islands, which are the sets of ranks in which every pair has peer memory. Each island is ascending,
     * and the islands are ordered by their first rank.
     */
    public List<List<Integer>> islands() {
        return islands;
    }

    /** Returns each rank's host, address and NIC, in rank order. */
    public List<Site> sites() {
        return sites;
    }

    /**
     * Returns the name of the backend between islands, such as {@code proxy} or {@code ibgda}, or {@code none} for a
     * group of one island. It serves every call but those of the low-latency protocol.
     */
    public String networkBackend() {
        return networkBackend;
    }

    /**
     * Returns the name of the backend between islands for the low-latency protocol. It is {@code none} for a group of
     * one island, and for a group without that protocol. The planner gives both protocols the same backend, but callers
     * should not rely on that.
     */
    public String decodeBackend() {
        return decodeBackend;
    }

    /**
     * Returns the transport between the islands of one host, or {@code none}. For a backend that uses no transports,
     * this is the name of the backend.
     */
    public String localTransport() {
        return localTransport;
    }

    /**
     * Returns the transport between hosts, or {@code none}. For a backend that uses no transports, this is the name of
     * the backend.
     */
    public String remoteTransport() {
        return remoteTransport;
    }

    /** Returns one sentence for each choice that the planner made. */
    public List<String> reasons() {
        return reasons;
    }

    /** Returns what makes the group slower than it could be, or puts it at risk. */
    public List<Finding> findings() {
        return findings;
    }

    /** Returns the capacity in each of the spec's layouts. The list is empty for a group without experts. */
    public List<RowCapacity> capacity() {
        return capacity;
    }

    public int ranks() {
        return sites.size();
    }

    public int hosts() {
        return (int) sites.stream().mapToInt(Site::host).distinct().count();
    }

    /**
     * Returns {@link #remoteTransport}, or {@link #localTransport} if no link joins hosts. Examples are {@code none},
     * {@code ibgda} and {@code tcp}.
     */
    public String network() {
        return remoteTransport.equals("none") ? localTransport : remoteTransport;
    }

    /** Returns the transport between two ranks of different islands. */
    public String transport(int rank, int peer) {
        return sites.get(rank).host() == sites.get(peer).host() ? localTransport : remoteTransport;
    }

    /** Returns this plan with further findings. */
    public Plan withFindings(List<Finding> more) {
        List<Finding> all = Stream.concat(findings.stream(), more.stream()).toList();
        return new Plan(this, all, capacity);
    }

    /** Returns this plan with a capacity for each layout. */
    public Plan withCapacity(List<RowCapacity> value) {
        return new Plan(this, findings, value);
    }

    /** Returns the plan in one line. */
    public String summary() {
        String decode = decodeBackend.equals("none") || decodeBackend.equals(networkBackend)
                ? ""
                : ", decode over " + decodeBackend;
        return "path " + path + ": " + Format.count(ranks(), "rank") + " in " + Format.count(islands.size(), "island")
                + " on " + Format.count(hosts(), "host") + ", network " + network() + decode;
    }

    /** Returns the summary, then a line for each reason, each layout's capacity and each finding. */
    public String explain() {
        StringBuilder text = new StringBuilder(summary());
        reasons.forEach(reason -> text.append("\n  - " + reason));
        capacity.forEach(layout -> text.append("\n  " + layout));
        findings.forEach(finding -> text.append("\n  " + finding.severity() + ": " + finding));
        return text.toString();
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof Plan plan && parts().equals(plan.parts());
    }

    @Override
    public int hashCode() {
        return parts().hashCode();
    }

    @Override
    public String toString() {
        return explain();
    }

    private List<Object> parts() {
        return List.of(
                path,
                islands,
                sites,
                networkBackend,
                decodeBackend,
                localTransport,
                remoteTransport,
                reasons,
                findings,
                capacity);
    }
}
