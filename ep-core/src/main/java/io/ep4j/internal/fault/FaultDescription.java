package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.abi.WaitKind;
import io.ep4j.internal.fault.FaultReport.Observation;
import io.ep4j.internal.text.Format;
import io.ep4j.topology.NicChoice;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/** A verdict as one rank sees it, and its wording. */
public final class FaultDescription implements Fault {
    private record Seen(int rank, String host, String link, String lastSeen) implements Peer {
        @Override
        public String toString() {
            return "rank " + rank + " (" + host + ", " + link + ") " + lastSeen;
        }
    }

    private final int rank;
    private final Plan plan;
    private final FaultReport faultReport;
    private final Duration timeout;
    private final @Nullable Stall stall;
    private final boolean own;
    private final List<Integer> island;

    /** Takes this rank's own waits as they stood at the end. */
    public FaultDescription(int rank, Plan plan, FaultReport faultReport, List<Stall> stalls, Duration timeout) {
        this.rank = rank;
        this.plan = plan;
        this.faultReport = faultReport;
        this.timeout = timeout;
        own = !stalls.isEmpty() || faultReport.reporter() == rank;
        stall = (stalls.isEmpty() ? faultReport.reporterStalls() : stalls)
                .stream().max(Comparator.comparingLong(Stall::millis)).orElse(null);
        island = plan.islands().stream()
                .filter(ranks -> ranks.contains(rank))
                .findFirst()
                .orElseThrow();
    }

    @Override
    public Kind kind() {
        return faultReport.kind();
    }

    @Override
    public String call() {
        return stall == null ? "" : Stall.name(stall.call());
    }

    @Override
    public String place() {
        return stall == null ? "" : stall.queueName();
    }

    @Override
    public long callNumber() {
        return stall == null ? 0 : stall.callNumber();
    }

    @Override
    public List<Peer> culprits() {
        return faultReport.culpritRanks().stream().map(this::peer).toList();
    }

    @Override
    public List<Peer> unheard() {
        return stall == null
                ? List.of()
                : stall.peers().stream().map(this::peer).toList();
    }

    /** Returns the exception's message: what happened and in which call, the fix, and then a line for each rank. */
    @Override
    public String toString() {
        String where = stall == null
                ? ""
                : "; it ended" + (own ? " " : ", on rank " + faultReport.reporter() + ", ") + stall.describe()
                        + (stall.peers().isEmpty() ? "" : ", which was waiting for " + awaited(stall));
        List<Integer> named = Stream.concat(faultReport.culpritRanks().stream(), others())
                .distinct()
                .toList();
        List<Peer> peers = named.stream().map(this::peer).toList();
        return "rank " + rank + ": " + happening() + where + "; " + fix() + (peers.isEmpty() ? "" : "\n  ")
                + Format.joinFirst(peers, "\n  ");
    }

    private Stream<Integer> others() {
        return kind() == Kind.DIFFERENT_CALLS
                ? faultReport.others().stream().map(Observation::rank)
                : unheard().stream().map(Peer::rank);
    }

    private static String awaited(Stall stall) {
        String peers = Format.ranks(stall.peers());
        return switch (stall.awaited()) {
            case ANNOUNCEMENT -> peers + " to make it";
            case ROWS -> peers + " to send rows";
            case SIGNAL -> peers + " to signal";
            case OUTBOX -> "the network to take its puts to " + peers;
        };
    }

    private String happening() {
        String who = Format.ranks(faultReport.culpritRanks());
        return switch (kind()) {
            case DIED -> who + " died";
            case CLOSED -> who + " left the group early";
            case FROZEN -> who + " stopped answering";
            case STALLED -> who + " did not take part within the timeout of " + Format.duration(timeout);
            case UNREACHABLE -> who + " cannot be reached from rank " + faultReport.reporter();
            case LINK -> "the link of " + who + " failed";
            case DIFFERENT_CALLS ->
                who + (faultReport.culprits().size() == 1 ? " made another call than the rest" : " are out of step");
            case CORRUPT -> who + " sent what is out of range";
            case SHRINK -> "rank " + faultReport.reporter() + " began to shrink the group";
        };
    }

    private String fix() {
        return switch (kind()) {
            case DIED, CLOSED -> "see that rank's log, and shrink() the group to go on without it";
            case FROZEN -> "look for a stopped process or a long pause of its JVM, and shrink() or raise timeout";
            case STALLED -> "see what holds it up, and shrink() or raise timeout";
            case UNREACHABLE -> "check its host and the network, and shrink() the group to go on without it";
            case LINK -> "check the link with ep doctor, and shrink() the group to link again";
            case DIFFERENT_CALLS -> "all ranks must make the same calls in the same order";
            case CORRUPT -> "run the same ep4j on every rank, and check its link";
            case SHRINK -> "call shrink() here too, to stay in it";
        };
    }

    private Peer peer(int other) {
        Site site = plan.sites().get(other);
        Optional<String> found = Stream.concat(faultReport.culprits().stream(), faultReport.others().stream())
                .filter(observation -> observation.rank() == other)
                .map(Observation::text)
                .findFirst();
        List<String> seen = Stream.concat(heard(other).stream(), found.stream()).toList();
        return new Seen(other, site.hostName(), link(other, site), String.join(", and then ", seen));
    }

    /** A wait shows how far its peer had come, with no record kept on the way. */
    private Optional<String> heard(int other) {
        if (stall == null || !stall.peers().contains(other)) {
            return Optional.empty();
        }
        if (!stall.isNumbered() || stall.awaited() == WaitKind.OUTBOX) {
            return Optional.of(stall.awaited() == WaitKind.OUTBOX ? "took no more puts" : "sent no signal");
        }
        long last = stall.awaited() == WaitKind.ANNOUNCEMENT ? stall.callNumber() - 1 : stall.callNumber();
        return Optional.of(
                (last < 1 ? "was never heard" : "was last heard in call " + last) + " on " + stall.queueName());
    }

    private String link(int other, Site site) {
        if (island.contains(other)) {
            return other == rank ? "this rank" : "peer memory";
        }
        NicChoice nic = site.nic();
        return plan.transport(rank, other) + " to " + site.address()
                + (nic == null ? "" : ", NIC " + nic.device() + ":" + nic.port());
    }
}
