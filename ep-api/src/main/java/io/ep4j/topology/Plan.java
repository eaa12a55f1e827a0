package io.ep4j.topology;

import java.util.List;

/**
 * How a group communicates, and why.
 *
 * @param islands the sets of ranks in which every pair has peer memory, each ascending, ordered by their first rank
 * @param sites where each rank is, in rank order
 * @param networkBackend the backend between islands: {@code none}, {@code proxy} or {@code ibgda}
 * @param localTransport what joins islands of one host, or {@code none}
 * @param remoteTransport what joins hosts, or {@code none}
 */
public record Plan(
        DataPath path,
        List<List<Integer>> islands,
        List<Site> sites,
        String networkBackend,
        String localTransport,
        String remoteTransport,
        List<String> reasons) {
    public Plan {
        islands = islands.stream().map(List::copyOf).toList();
        sites = List.copyOf(sites);
        reasons = List.copyOf(reasons);
    }

    public int ranks() {
        return sites.size();
    }

    /** Returns the farthest-reaching link in use: {@code none}, {@code ibgda}, or a transport such as {@code tcp}. */
    public String network() {
        return remoteTransport.equals("none") ? localTransport : remoteTransport;
    }

    /** Returns the transport between two ranks of different islands. */
    public String transport(int rank, int peer) {
        return sites.get(rank).host() == sites.get(peer).host() ? localTransport : remoteTransport;
    }
}
