package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.abi.WaitKind;
import io.ep4j.internal.fault.FaultReport.Observation;
import io.ep4j.internal.layout.Islands;
import io.ep4j.internal.text.Format;
import io.ep4j.topology.NicChoice;
import io.ep4j.topology.Plan;
import io.ep4j.topology.Site;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A fault report as one rank's application sees it: as values, and as the exception's message.
 *
 * @param ownStalls this rank's waits as they stood when the group ended
 */
public record FaultDescription(int rank, Plan plan, FaultReport report, List<Stall> ownStalls, Duration timeout)
        implements Fault {
    private record PeerDescription(int rank, String host, String link, String lastSeen) implements Peer {
        @Override
        public String toString() {
            return "rank " + rank + " (" + host + ", " + link + ") " + lastSeen;
        }
    }

    /** Returns the longest wait that the fault ended: this rank's, or the reporter's if this rank was not waiting. */
    private Optional<Stall> stall() {
        return Stall.longest(ownStalls.isEmpty() ? report.reporterStalls() : ownStalls);
    }

    @Override
    public Kind kind() {
        return report.kind();
    }

    @Override
    public String call() {
        return stall().map(Stall::call).map(Stall::name).orElse("");
    }

    @Override
    public String place() {
        return stall().map(Stall::queueName).orElse("");
    }

    @Override
    public long callNumber() {
        return stall().map(Stall::callNumber).orElse(0L);
    }

    @Override
    public List<Peer> culprits() {
        return report.culpritRanks().stream().map(this::peer).toList();
    }

    @Override
    public List<Peer> unheard() {
        return stall().map(Stall::unheard).orElse(List.of()).stream()
                .map(this::peer)
                .toList();
    }

    /** Returns the exception's message: what happened and in which call, the fix, and then a line for each rank. */
    @Override
    public String toString() {
        Stream<Integer> involved = kind() == Kind.DIFFERENT_CALLS
                ? report.others().stream().map(Observation::rank)
                : unheard().stream().map(Peer::rank);
        List<Peer> peers = Stream.concat(report.culpritRanks().stream(), involved)
                .distinct()
                .map(this::peer)
                .toList();
        return "rank " + rank + ": " + describeCause()
                + stall().map(this::describeWait).orElse("") + "; " + fix()
                + (peers.isEmpty() ? "" : "\n  " + Format.joinFirst(peers, "\n  "));
    }

    private String describeCause() {
        String who = Format.ranks(report.culpritRanks());
        return switch (kind()) {
            case DIED -> who + " died";
            case CLOSED -> who + " left the group early";
            case FROZEN -> who + " stopped answering";
            case STALLED -> who + " did not take part within the timeout of " + Format.duration(timeout);
            case UNREACHABLE -> who + " became unreachable from rank " + report.reporter();
            case LINK -> "the link of " + who + " failed";
            case DIFFERENT_CALLS ->
                who
                        + (report.culprits().size() == 1
                                ? " made a different call than the rest"
                                : " made mismatched calls");
            case CORRUPT -> who + " sent a value that is out of range";
            case DEVICE_FAILED -> who + " lost its CUDA context";
            case SHRINK -> "rank " + report.reporter() + " began to shrink the group";
        };
    }

    private String describeWait(Stall wait) {
        boolean forTheCulprit = kind() != Kind.LINK
                && wait.unheard().size() == 1
                && wait.unheard().equals(report.culpritRanks());
        String peers = forTheCulprit ? "it" : Format.ranks(wait.unheard());
        String awaited = switch (wait.awaited()) {
            case ANNOUNCEMENT -> peers;
            case ROWS -> peers + " to send rows";
            case SIGNAL -> peers + " to signal";
            case OUTBOX -> "the network to deliver puts to " + peers;
        };
        int waiter = ownStalls.isEmpty() ? report.reporter() : rank;
        return " while " + (waiter == rank ? "this rank" : "rank " + waiter) + " was "
                + (wait.unheard().isEmpty() ? "" : "waiting for " + awaited + " ") + "in " + wait.describe();
    }

    private String fix() {
        return switch (kind()) {
            case DIED, CLOSED -> "see that rank's log, and shrink() the group to go on without it";
            case FROZEN -> "look for a stopped process or a long pause of its JVM, and shrink() or raise timeout";
            case STALLED -> "find out what delays that rank, and shrink() or raise timeout";
            case UNREACHABLE -> "check that rank's host and the network, and shrink() the group to go on without it";
            case LINK -> "check the link with ep doctor, and shrink() the group to connect again";
            case DIFFERENT_CALLS -> "all ranks must make the same calls in the same order";
            case CORRUPT -> "run the same ep4j on every rank, and check that rank's link";
            case DEVICE_FAILED ->
                "look for an Xid in that host's kernel log, end that rank's process, and shrink() on the others";
            case SHRINK -> "call shrink() on this rank too, to stay in the group";
        };
    }

    private Peer peer(int other) {
        Stream<String> observed = Stream.concat(report.culprits().stream(), report.others().stream())
                .filter(observation -> observation.rank() == other)
                .map(Observation::text)
                .limit(1);
        String lastSeen = Stream.concat(Stream.ofNullable(lastReceivedFrom(other)), observed)
                .collect(Collectors.joining(", and then "));
        return new PeerDescription(other, plan.sites().get(other).hostName(), describeLink(other), lastSeen);
    }

    /** Infers from the wait how far an awaited peer had come, so that calls need not record what they receive. */
    private @Nullable String lastReceivedFrom(int other) {
        Stall stall = stall().orElse(null);
        if (stall == null || !stall.unheard().contains(other)) {
            return null;
        } else if (stall.awaited() == WaitKind.OUTBOX) {
            return "took no more puts";
        } else if (!stall.isNumbered()) {
            return "sent no signal";
        }
        long last = stall.awaited() == WaitKind.ANNOUNCEMENT ? stall.callNumber() - 1 : stall.callNumber();
        return (last < 1 ? "was never seen" : "was last seen in call #" + last) + " on " + stall.queueName();
    }

    private String describeLink(int other) {
        if (new Islands(plan.islands()).sameIsland(rank, other)) {
            return other == rank ? "this rank" : "peer memory";
        }
        Site site = plan.sites().get(other);
        NicChoice nic = site.nic();
        return plan.transport(rank, other) + " to " + site.address()
                + (nic == null ? "" : ", NIC " + nic.device() + ":" + nic.port());
    }
}
