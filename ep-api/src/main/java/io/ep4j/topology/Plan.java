package io.ep4j.topology;

import io.ep4j.internal.text.Words;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * How a group communicates, and why.
 *
 * @param islands the sets of ranks in which every pair has peer memory, each ascending, ordered by their first rank
 * @param sites where each rank is, in rank order
 * @param networkBackend the backend between islands: {@code none}, {@code proxy} or {@code ibgda}
 * @param decodeBackend the same for the low-latency protocol; {@code none} also if the group has no such protocol
 * @param localTransport what joins islands of one host, or {@code none}
 * @param remoteTransport what joins hosts, or {@code none}
 * @param reasons one sentence for each choice
 * @param findings what makes the group slower than it could be, or puts it at risk
 */
public record Plan(
        DataPath path,
        List<List<Integer>> islands,
        List<Site> sites,
        String networkBackend,
        String decodeBackend,
        String localTransport,
        String remoteTransport,
        List<String> reasons,
        List<Finding> findings) {
    public Plan {
        islands = islands.stream().map(List::copyOf).toList();
        sites = List.copyOf(sites);
        reasons = List.copyOf(reasons);
        findings = List.copyOf(findings);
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

    public int ranks() {
        return sites.size();
    }

    public int hosts() {
        return (int) sites.stream().mapToInt(Site::host).distinct().count();
    }

    /** Returns the farthest-reaching link in use: {@code none}, {@code ibgda}, or a transport such as {@code tcp}. */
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
        return new Plan(
                path, islands, sites, networkBackend, decodeBackend, localTransport, remoteTransport, reasons, all);
    }

    /** Returns the plan in one line. */
    public String summary() {
        String decode = decodeBackend.equals("none") || decodeBackend.equals(networkBackend)
                ? ""
                : ", decode over " + decodeBackend;
        return "path " + path + ": " + Words.count(ranks(), "rank") + " in " + Words.count(islands.size(), "island")
                + " on " + Words.count(hosts(), "host") + ", network " + network() + decode;
    }

    /** Returns the summary, then a line for each reason and finding. */
    public String explain() {
        return summary()
                + reasons.stream().map(reason -> "\n  - " + reason).collect(Collectors.joining())
                + findings.stream()
                        .map(finding -> "\n  " + finding.severity() + ": " + finding)
                        .collect(Collectors.joining());
    }
}
