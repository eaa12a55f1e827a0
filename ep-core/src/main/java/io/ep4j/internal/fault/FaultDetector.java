package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.concurrent.RunningTime;
import io.ep4j.internal.fault.ControlMessages.Departure;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlMessages.StatusRequest;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.fault.FaultReport.Observation;
import io.ep4j.internal.layout.Islands;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * Decides whether what a rank sees is a fault: a long wait, a kernel's error, a lost link or a peer's departure. It
 * polls other ranks where that is needed to find the culprit, and publishes the fault report. One thread uses it.
 */
final class FaultDetector {
    /**
     * How long before the timeout the first poll starts, so that a rank has been silent for a while by the time it is
     * blamed. No poll starts in the first fifth of a short timeout.
     */
    private static final Duration POLL_LEAD = Duration.ofSeconds(1);

    /** How far past the timeout the first poll may run. */
    private static final Duration POLL_OVERRUN = Duration.ofMillis(100);

    private static final Duration REPLY_TIMEOUT = Duration.ofMillis(600);
    private static final Duration LOST_LINK_REPLY_TIMEOUT = Duration.ofSeconds(1);

    /** The time for a signal in flight to land, and for a notification to cross the group. */
    private static final Duration SETTLE_TIME = Duration.ofMillis(100);

    /**
     * How long ranks that made different calls wait for a majority. It is less than FailureState waits for a report.
     */
    private static final Duration MAJORITY_TIMEOUT = Duration.ofSeconds(3);

    /** A chain of waits is followed through at most this many ranks. */
    private static final int MAX_POLLED = 96;

    private static final int MAX_POLLED_PER_WAIT = MAX_POLLED / 4;

    private final int rank;
    private final Plan plan;
    private final Islands islands;
    private final WatchedRank watched;
    private final ControlPlane controlPlane;
    private final FaultBroadcast broadcast;
    private final BooleanSupplier over;

    /** The peers whose lost links have been checked. */
    private final Set<Integer> checkedLinks = new HashSet<>();

    /** The latest wait for which the first poll has been made. */
    private @Nullable Stall polledEarly;

    /** When to ask the neighbours whether they still answer, while this rank waits on the rendezvous. */
    private volatile OptionalLong rendezvousDeadline = OptionalLong.empty();

    private volatile boolean rendezvousFailed;

    /** Takes, as {@code over}, whether the group has ended or closed. */
    FaultDetector(
            int rank,
            Plan plan,
            WatchedRank watched,
            ControlPlane controlPlane,
            FaultBroadcast broadcast,
            BooleanSupplier over) {
        this.rank = rank;
        this.plan = plan;
        islands = new Islands(plan.islands());
        this.watched = watched;
        this.controlPlane = controlPlane;
        this.broadcast = broadcast;
        this.over = over;
    }

    /** Checks the rank once. While all is well, that only reads a few words of memory. */
    void check() {
        if (watched.isClosing()) {
            // A transport may be silent about a peer that has left, and close() would then wait for the whole timeout.
            List<Integer> peers = watched.peersWithPendingPuts();
            StatusPoll poll =
                    newPoll(StatusRequest.PLAIN, REPLY_TIMEOUT).add(peers).run(over);
            poll.noReplies.keySet().stream().filter(poll::hasLeft).forEach(watched::abandonPuts);
            return;
        }
        if (watched.lostLinks().size() > checkedLinks.size()) {
            checkLostLinks();
        }
        LocalFailure failure = watched.localFailure();
        List<Stall> stalls = watched.stalls();
        if (failure instanceof LocalFailure.CallsDiffer differ) {
            blameDifferentCalls(differ);
        } else if (failure instanceof LocalFailure.Corrupt corrupt) {
            publish(Fault.Kind.CORRUPT, List.of(new Observation(corrupt.peer(), corrupt.where())));
        } else if (failure instanceof LocalFailure.DeviceFailed failed) {
            publish(Fault.Kind.DEVICE_FAILED, List.of(new Observation(rank, "found that " + failed.error())));
        } else if (failure instanceof LocalFailure.BadCall bad) {
            watched.end(bad.message(), null);
        } else if (isDepartureAFault(stalls)) {
            ShortWaits.pause(SETTLE_TIME);
            blameDeparted();
        } else if (failure != null) {
            blameTimeout(stalls, Map.of(), true);
        } else {
            Stall.longest(stalls).ifPresent(this::checkTimeout);
            checkRendezvousWait();
        }
    }

    /** Says whether the rank is waiting for all other ranks on the rendezvous. Any thread may call this. */
    synchronized void setWaitingOnRendezvous(boolean waiting) {
        rendezvousDeadline = waiting
                ? OptionalLong.of(RunningTime.nanoTime() + watched.timeout().toNanos())
                : OptionalLong.empty();
    }

    /** Makes every departure a fault. Any thread may call this. */
    void onRendezvousFailed() {
        rendezvousFailed = true;
    }

    /** No kernel reports this wait. All ranks are in it, so a rank that has stopped has a neighbour that asks. */
    private void checkRendezvousWait() {
        OptionalLong deadline = rendezvousDeadline;
        if (deadline.isEmpty() || RunningTime.nanoTime() - deadline.getAsLong() < 0) {
            return;
        }
        StatusPoll poll = newPoll(StatusRequest.PLAIN, REPLY_TIMEOUT).add(ControlPlane.neighbours(rank, plan.ranks()));
        poll.run(this::adoptReport, over);
        synchronized (this) {
            if (!rendezvousDeadline.equals(deadline)) {
                return;
            }
            setWaitingOnRendezvous(true);
        }
        if (!poll.noReplies.isEmpty()) {
            publish(graph(poll, List.of()).forNoReply(poll.noReplies.firstKey()));
        }
    }

    /**
     * A network cannot tell a broken link from a peer that closed or died, and only neighbours are told of a close. So
     * this asks the peers. A peer that has left makes no fault here: if it died, its neighbours broadcast the death.
     */
    private void checkLostLinks() {
        Map<Integer, String> causes = new TreeMap<>(watched.lostLinks());
        causes.keySet().removeAll(checkedLinks);
        checkedLinks.addAll(causes.keySet());
        causes.keySet().removeAll(broadcast.departures().keySet());
        StatusPoll poll = newPoll(StatusRequest.PLAIN, LOST_LINK_REPLY_TIMEOUT).add(causes.keySet());
        poll.run(this::adoptReport, over);
        causes.forEach((peer, cause) -> {
            if (poll.hasLeft(peer) || broadcast.departures().containsKey(peer) || over.getAsBoolean()) {
                return;
            }
            if (poll.noReplies.containsKey(peer)) {
                publish(graph(poll, watched.stalls()).forNoReply(peer));
            } else {
                ShortWaits.pause(SETTLE_TIME);
                Stream<Integer> ends = Stream.of(rank, peer).sorted().distinct();
                publish(
                        Fault.Kind.LINK,
                        ends.map(end -> new Observation(end, "was running when " + cause))
                                .toList());
            }
        });
    }

    /** A departure is a fault once a call waits in vain. In a group of several islands, a death is a fault at once. */
    private boolean isDepartureAFault(List<Stall> stalls) {
        return !departuresAwaitedIn(stalls).isEmpty() || (islands.count() > 1 && !deaths().isEmpty());
    }

    private List<Departure> departuresAwaitedIn(List<Stall> stalls) {
        return broadcast.departures().values().stream()
                .filter(departure -> rendezvousFailed || stalls.stream().anyMatch(departure::leavesUnanswered))
                .toList();
    }

    private List<Departure> deaths() {
        return broadcast.departures().values().stream().filter(Departure::died).toList();
    }

    /** If any rank has died, the dead are blamed, since other ranks may have left because of them. */
    private void blameDeparted() {
        List<Stall> stalls = watched.stalls();
        List<Departure> deaths = deaths();
        List<Departure> culprits = deaths.isEmpty() ? departuresAwaitedIn(stalls) : deaths;
        if (!culprits.isEmpty() && isDepartureAFault(stalls)) {
            publish(
                    deaths.isEmpty() ? Fault.Kind.CLOSED : Fault.Kind.DIED,
                    culprits.stream()
                            .map(left -> new Observation(left.rank(), left.text()))
                            .toList());
        }
    }

    /** Polls once shortly before a wait's timeout, and looks for the culprit when the timeout has passed. */
    private void checkTimeout(Stall longest) {
        Duration left = timeLeft(longest);
        if (left.compareTo(POLL_LEAD) >= 0 || left.toMillis() > 4 * age(longest).toMillis()) {
            return;
        }
        Map<Integer, NoReplyException> noReplies = Map.of();
        if (polledEarly == null || !polledEarly.continuesAs(longest)) {
            polledEarly = longest;
            Duration timeout = ShortWaits.max(left.plus(POLL_OVERRUN), REPLY_TIMEOUT);
            noReplies = followWaits(newPoll(StatusRequest.PLAIN, timeout), longest).noReplies;
        }
        List<Stall> overdue = watched.stalls().stream()
                .filter(now -> longest.continuesAs(now) && timeLeft(now).toMillis() <= 0)
                .toList();
        if (!overdue.isEmpty()) {
            blameTimeout(overdue, noReplies, false);
        }
    }

    private Duration timeLeft(Stall stall) {
        return watched.timeout().minus(age(stall));
    }

    /** A kernel measures real time, which includes the time for which this process was suspended. */
    private static Duration age(Stall stall) {
        return RunningTime.runningPartOf(Duration.ofMillis(stall.millis()));
    }

    /** Polls the ranks behind some overdue waits, and publishes a fault report unless the waits end meanwhile. */
    private void blameTimeout(List<Stall> overdue, Map<Integer, NoReplyException> noReplies, boolean kernelGaveUp) {
        StatusPoll poll = newPoll(StatusRequest.WITH_CALL_COUNTS, REPLY_TIMEOUT).assumeNoReply(noReplies);
        overdue.forEach(stall -> followWaits(poll, stall));
        long stuckMillis = Math.min(watched.timeout().toMillis() / 4, POLL_LEAD.toMillis());
        FaultReport report = graph(poll, overdue).forTimeout(stuckMillis);
        if (report.kind() != Fault.Kind.FROZEN && report.kind() != Fault.Kind.UNREACHABLE) {
            // A notification that is still in flight may change the picture.
            ShortWaits.pause(SETTLE_TIME);
            report = graph(poll, overdue).forTimeout(stuckMillis);
        }
        if (kernelGaveUp || overdue.stream().allMatch(this::isStillWaiting)) {
            publish(report);
        }
    }

    private boolean isStillWaiting(Stall stall) {
        return watched.stalls().stream().anyMatch(stall::continuesAs);
    }

    /**
     * Polls the ranks that a wait is for, then the ranks that those wait for, and so on. It also polls this rank's
     * neighbours and the first awaited rank's host, since one cause often stops several ranks.
     */
    private StatusPoll followWaits(StatusPoll poll, Stall stall) {
        poll.add(List.of(rank)).add(firstPeers(stall)).add(ControlPlane.neighbours(rank, plan.ranks()));
        stall.peers().stream().findFirst().ifPresent(peer -> poll.add(ranksOnHostOf(peer)));
        return poll.run(
                status -> {
                    adoptReport(status);
                    if (poll.size() < MAX_POLLED) {
                        status.stalls().forEach(theirs -> poll.add(firstPeers(theirs)));
                    }
                },
                () -> over.getAsBoolean() || !isStillWaiting(stall) || isDepartureAFault(List.of(stall)));
    }

    private static List<Integer> firstPeers(Stall stall) {
        return stall.peers().stream().limit(MAX_POLLED_PER_WAIT).toList();
    }

    private List<Integer> ranksOnHostOf(int peer) {
        int host = plan.sites().get(peer).host();
        return IntStream.range(0, plan.ranks())
                .filter(other -> plan.sites().get(other).host() == host)
                .limit(MAX_POLLED_PER_WAIT)
                .boxed()
                .toList();
    }

    /** Polls the neighbours until enough of them have made the call to show which ranks are in the minority. */
    private void blameDifferentCalls(LocalFailure.CallsDiffer failure) {
        List<Integer> others = ControlPlane.neighbours(rank, plan.ranks());
        long deadline = RunningTime.nanoTime() + MAJORITY_TIMEOUT.toNanos();
        while (!over.getAsBoolean()) {
            ShortWaits.pause(SETTLE_TIME.dividedBy(2));
            StatusPoll poll = newPoll(StatusRequest.PLAIN, REPLY_TIMEOUT).add(others);
            WaitForGraph graph = graph(poll.run(this::adoptReport, over), List.of(failure.own()));
            Map<Integer, CallKind> calls = graph.callKindsByRank(failure);
            boolean majority = calls.values().stream()
                    .anyMatch(call -> 2 * Collections.frequency(calls.values(), call) > others.size() + 1);
            if (majority || calls.keySet().containsAll(others) || RunningTime.nanoTime() - deadline > 0) {
                publish(graph.forDifferentCalls(failure));
                return;
            }
        }
    }

    private StatusPoll newPoll(StatusRequest request, Duration timeout) {
        return new StatusPoll(controlPlane, rank, plan.ranks(), request, timeout);
    }

    /** Combines a poll's replies with this rank's own waits and the known departures. */
    private WaitForGraph graph(StatusPoll poll, List<Stall> ownStalls) {
        Map<Integer, RankStatus> statuses = new TreeMap<>(poll.statuses);
        List<Long> calls = statuses.containsKey(rank) ? statuses.get(rank).callCounts() : List.of();
        statuses.put(rank, RankStatus.running(ownStalls, calls, watched.peersWithPendingPuts()));
        // Every death is broadcast, so a rank that is gone without such a notification has closed.
        Map<Integer, NoReplyException> noReplies = new TreeMap<>(poll.noReplies);
        noReplies.replaceAll((peer, noReply) -> noReply.kind == Fault.Kind.DIED
                ? new NoReplyException(Fault.Kind.CLOSED, noReply.text() + ": it closed the group, or died unnoticed")
                : noReply);
        for (Departure left : broadcast.departures().values()) {
            Fault.Kind kind = left.died() ? Fault.Kind.DIED : Fault.Kind.CLOSED;
            noReplies.put(left.rank(), new NoReplyException(kind, left.text()));
        }
        noReplies.remove(rank);
        statuses.keySet().removeAll(noReplies.keySet());
        return new WaitForGraph(rank, statuses, noReplies, islands);
    }

    /** A rank that already has a fault report sends it with its status, and that report then holds here too. */
    private void adoptReport(RankStatus status) {
        status.report().forEach(this::publish);
    }

    private void publish(Fault.Kind kind, List<Observation> culprits) {
        publish(new FaultReport(kind, rank, watched.stalls(), culprits, List.of()));
    }

    private void publish(FaultReport report) {
        if (!over.getAsBoolean()) {
            broadcast.publish(report);
        }
    }
}
