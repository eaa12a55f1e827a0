package io.ep4j.internal.proxy;

import io.ep4j.SetupException;
import io.ep4j.spi.Availability;
import io.ep4j.spi.TransportProvider;
import io.ep4j.topology.NicChoice;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.util.ArrayList;
import java.util.List;
import java.util.ServiceLoader;

/** The peers that a rank reaches through one transport; there may be none. */
record TransportPeers(TransportProvider provider, List<Integer> peers) {
    /** Returns the ranks outside a rank's island, ascending. */
    static List<Integer> peersOf(Plan plan, int rank) {
        return plan.islands().stream()
                .filter(island -> !island.contains(rank))
                .flatMap(List::stream)
                .sorted()
                .toList();
    }

    /** Returns the transports that a plan names, in the same order on every rank. */
    static List<String> transportsOf(Plan plan) {
        return List.of(plan.localTransport(), plan.remoteTransport()).stream()
                .filter(name -> !name.equals("none"))
                .distinct()
                .toList();
    }

    /** Returns a rank's routes that have peers, each with a provider that can run here. */
    static List<TransportPeers> of(Plan plan, int rank) {
        List<TransportPeers> routes = new ArrayList<>();
        for (String name : transportsOf(plan)) {
            List<Integer> peers = peersOf(plan, rank).stream()
                    .filter(peer -> plan.transport(rank, peer).equals(name))
                    .toList();
            if (!peers.isEmpty()) {
                routes.add(new TransportPeers(provider(name), peers));
            }
        }
        return routes;
    }

    /** Names a link for an error, with all that is needed to test it by other means. */
    static String describe(Plan plan, int rank, int peer) {
        return "the " + plan.transport(rank, peer) + " link between " + describe(plan, rank) + " and "
                + describe(plan, peer);
    }

    private static String describe(Plan plan, int rank) {
        Site site = plan.sites().get(rank);
        NicChoice nic = site.nic();
        String port = nic == null ? "no RDMA NIC" : "NIC " + nic.device() + ":" + nic.port();
        String gid = nic == null || nic.gidIndex() < 0 ? "" : ", GID " + nic.gidIndex() + " = " + nic.gid();
        return "rank " + rank + " (" + site.hostName() + ", " + site.address() + ", " + port + gid + ")";
    }

    private static TransportProvider provider(String name) {
        List<String> known = new ArrayList<>();
        for (TransportProvider provider :
                ServiceLoader.load(TransportProvider.class, TransportProvider.class.getClassLoader())) {
            if (provider.name().equals(name)) {
                Availability availability = provider.probe();
                if (!availability.available()) {
                    throw new SetupException("transport " + name + " cannot run here: " + availability);
                }
                return provider;
            }
            known.add(provider.name());
        }
        throw new SetupException("there is no transport " + name + "; put its jar on the class path, or set "
                + "proxy.transport to one of " + known);
    }
}
