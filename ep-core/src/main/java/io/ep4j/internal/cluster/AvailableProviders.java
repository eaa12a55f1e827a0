package io.ep4j.internal.cluster;

import io.ep4j.spi.Availability;
import java.util.List;

/** The backends and transports that one rank has. */
public record AvailableProviders(List<Offer> backends, List<Offer> transports) {
    /** What a rank is taken to have when a cluster is only described. */
    public static final AvailableProviders ALL = new AvailableProviders(
            List.of(Offer.yes("nvlink"), Offer.yes("proxy"), Offer.yes("ibgda")),
            List.of(Offer.yes("shm"), Offer.yes("tcp"), Offer.yes("ucx")));

    /** A provider, and what its probe said. */
    public record Offer(String name, Availability availability) {
        public static Offer yes(String name) {
            return new Offer(name, Availability.yes());
        }
    }

    public AvailableProviders {
        backends = List.copyOf(backends);
        transports = List.copyOf(transports);
    }

    public Availability backend(String name) {
        String fix = switch (name) {
            case "ibgda" -> "the proxy does the same job";
            case "nvlink", "proxy" -> "add ep-backend-" + name + " to it";
            default -> "add its jar";
        };
        return find(backends, name, "backend", fix);
    }

    public Availability transport(String name) {
        List<String> names = transports.stream().map(Offer::name).toList();
        return find(transports, name, "transport", "add its jar, or take one of " + names);
    }

    private static Availability find(List<Offer> offers, String name, String kind, String fix) {
        for (Offer offer : offers) {
            if (offer.name().equals(name)) {
                return offer.availability();
            }
        }
        return Availability.no("no " + name + " " + kind + " is on the class path", fix);
    }
}
