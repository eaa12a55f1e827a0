package io.ep4j.internal.fault;

import io.ep4j.Fault;
import io.ep4j.internal.abi.CallKind;
import io.ep4j.internal.fault.ControlMessages.Departure;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlMessages.StatusRequest;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.fault.FaultReport.Observation;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Decides when a rank's waits or alarms call for questions, asks them, and publishes the verdict. One thread uses it. */
final class FaultDetector {
    /**
     * How long before the timeout a rank starts to ask, so that a silence has lasted by the time that it is blamed. It
     * does not ask in the first fifth of a short timeout.
     */
    private static final Duration LEAD = Duration.ofSeconds(1);

    /** How far past the timeout that first round may run, and the patience of any other. */
    private static final Duration OVERTIME = Duration.ofMillis(100);

    private static final Duration PATIENCE = Duration.ofMillis(600);

    /** Time for a signal that is on its way to land, and for news to cross the group. */
    private static final Duration SETTLE = Duration.ofMillis(100);

    /** How long ranks that have made different calls wait for the others' votes; less than their callers wait. */
    private static final Duration VOTING = Duration.ofSeconds(3);

    /** No chain is followed through more ranks than this, nor from one wait to more than a quarter of them. */
    private static final int MOST_ASKED = 96;

    private final int rank;
    private final Plan plan;
    private final WatchedRank watchedRank;
    private final ControlPlane board;
    private final FaultBroadcast faultBroadcast;
    private final BooleanSupplier over;
    private final int[] islandOf;
    private List<Stall> forewarned = List.of();

    /** Takes, as {@code over}, whether the group has ended or closed. */
    FaultDetector(
            int rank,
            Plan plan,
            WatchedRank watchedRank,
            ControlPlane board,
            FaultBroadcast faultBroadcast,
            BooleanSupplier over) {
        this.rank = rank;
        this.plan = plan;
        this.watchedRank = watchedRank;
        this.board = board;
        this.faultBroadcast = faultBroadcast;
        this.over = over;
        islandOf = new int[plan.ranks()];
        IntStream.range(0, plan.islands().size())
                .forEach(island -> plan.islands().get(island).forEach(member -> islandOf[member] = island));
    }

    /** Looks at the rank once, which costs a few loads while all is well. */
    void check() {
        LocalFailure localFailure = watchedRank.localFailure();
        if (localFailure instanceof LocalFailure.LinkLost lost) {
            explain(lost);
        } else if (localFailure instanceof LocalFailure.CallsDiffer differ) {
            explain(differ);
        } else if (localFailure instanceof LocalFailure.Corrupt corrupt) {
            publish(Fault.Kind.CORRUPT, List.of(new Observation(corrupt.peer(), corrupt.where())));
        } else {
            List<Stall> stalls = watchedRank.stalls();
            if (localFailure != null) {
                judge(stalls, Map.of(), true);
            } else if (!stalls.isEmpty()) {
                lookAt(stalls);
            }
        }
    }

    private void lookAt(List<Stall> stalls) {
        Stall longest =
                stalls.stream().max(Comparator.comparingLong(Stall::millis)).orElseThrow();
        Duration left = left(longest);
        if (!doomers(stalls).isEmpty()) {
            ShortWaits.pause(SETTLE);
            blameDeparted();
        } else if (left.compareTo(LEAD) < 0 && left.toMillis() <= 4 * longest.millis()) {
            Map<Integer, NoReplyException> silent = Map.of();
            if (forewarned.stream().noneMatch(earlier -> earlier.continuesAs(longest))) {
                forewarned = List.of(longest);
                silent = follow(roll(StatusRequest.PLAIN, ShortWaits.longer(left.plus(OVERTIME), PATIENCE)), longest)
                        .noReplies;
            }
            List<Stall> overdue = watchedRank.stalls().stream()
                    .filter(now -> longest.continuesAs(now) && left(now).toMillis() <= 0)
                    .toList();
            if (!overdue.isEmpty()) {
                judge(overdue, silent, false);
            }
        }
    }

    private Duration left(Stall stall) {
        return watchedRank.timeout().minusMillis(stall.millis());
    }

    /** Asks round, and publishes a verdict unless the waits end meanwhile. */
    private void judge(List<Stall> overdue, Map<Integer, NoReplyException> silent, boolean givenUp) {
        StatusPoll roll = roll(StatusRequest.WITH_CALL_COUNTS, PATIENCE).knowing(silent);
        overdue.forEach(stall -> follow(roll, stall));
        long stuckMillis = Math.min(watchedRank.timeout().toMillis() / 4, LEAD.toMillis());
        FaultReport faultReport = blame(roll, overdue).forTimeout(stuckMillis);
        if (faultReport.kind() != Fault.Kind.FROZEN && faultReport.kind() != Fault.Kind.UNREACHABLE) {
            ShortWaits.pause(SETTLE);
            faultReport = blame(roll, overdue).forTimeout(stuckMillis);
        }
        if (givenUp || overdue.stream().allMatch(this::goesOn)) {
            publish(faultReport);
        }
    }

    private boolean goesOn(Stall stall) {
        return watchedRank.stalls().stream().anyMatch(stall::continuesAs);
    }

    /** Asks those whom a wait is for, those whom they wait for, and so on; and some others, who may share their fate. */
    private StatusPoll follow(StatusPoll roll, Stall stall) {
        roll.add(List.of(rank)).add(some(stall)).add(ControlPlane.neighbours(rank, plan.ranks()));
        stall.peers().stream().findFirst().ifPresent(peer -> roll.add(onHostOf(peer)));
        return roll.run(
                rankStatus -> {
                    rankStatus.report().forEach(this::publish);
                    if (roll.size() < MOST_ASKED) {
                        rankStatus.stalls().forEach(theirs -> roll.add(some(theirs)));
                    }
                },
                () -> over.getAsBoolean()
                        || !goesOn(stall)
                        || !doomers(List.of(stall)).isEmpty());
    }

    private static List<Integer> some(Stall stall) {
        return stall.peers().stream().limit(MOST_ASKED / 4).toList();
    }

    private List<Integer> onHostOf(int peer) {
        int host = plan.sites().get(peer).host();
        return IntStream.range(0, plan.ranks())
                .filter(other -> plan.sites().get(other).host() == host)
                .limit(MOST_ASKED / 4)
                .boxed()
                .toList();
    }

    private List<Departure> doomers(List<Stall> stalls) {
        return faultBroadcast.departures().values().stream()
                .filter(departure -> stalls.stream().anyMatch(departure::neverEnds))
                .toList();
    }

    private void blameDeparted() {
        List<Departure> awaited = doomers(watchedRank.stalls());
        List<Departure> dead = faultBroadcast.departures().values().stream()
                .filter(Departure::died)
                .toList();
        if (!awaited.isEmpty()) {
            publish(
                    dead.isEmpty() ? Fault.Kind.CLOSED : Fault.Kind.DIED,
                    (dead.isEmpty() ? awaited : dead)
                            .stream()
                                    .map(departure -> new Observation(departure.rank(), departure.text()))
                                    .toList());
        }
    }

    private void explain(LocalFailure.LinkLost lost) {
        int peer = lost.peer();
        StatusPoll roll = roll(StatusRequest.PLAIN, LEAD).add(List.of(peer));
        roll.run(rankStatus -> rankStatus.report().forEach(this::publish), over);
        ShortWaits.pause(SETTLE);
        NoReplyException noReplyException = roll.noReplies.get(peer);
        if (noReplyException != null && noReplyException.kind == Fault.Kind.DIED) {
            // A rank that closes tells its links so.
            faultBroadcast.recordDeparture(Watchdog.death(peer));
        }
        if (noReplyException != null) {
            publish(blame(roll, watchedRank.stalls()).forNoReply(peer));
        } else {
            String text = "was running when " + lost.cause();
            publish(
                    Fault.Kind.LINK,
                    Stream.of(rank, peer)
                            .sorted()
                            .distinct()
                            .map(end -> new Observation(end, text))
                            .toList());
        }
    }

    /** Who is the odd one out shows only when more ranks have made the call. */
    private void explain(LocalFailure.CallsDiffer alarm) {
        List<Integer> others = ControlPlane.neighbours(rank, plan.ranks());
        long deadline = System.nanoTime() + VOTING.toNanos();
        while (!over.getAsBoolean()) {
            ShortWaits.pause(SETTLE.dividedBy(2));
            StatusPoll roll = roll(StatusRequest.PLAIN, PATIENCE).add(others);
            roll.run(rankStatus -> rankStatus.report().forEach(this::publish), over);
            WaitForGraph waitForGraph = blame(roll, List.of(alarm.own()));
            Map<Integer, CallKind> votes = waitForGraph.callKindsByRank(alarm);
            boolean majority = votes.values().stream()
                    .anyMatch(call -> 2 * Collections.frequency(votes.values(), call) > others.size() + 1);
            if (majority || votes.keySet().containsAll(others) || System.nanoTime() - deadline > 0) {
                publish(waitForGraph.forDifferentCalls(alarm));
                return;
            }
        }
    }

    private StatusPoll roll(StatusRequest statusRequest, Duration patience) {
        return new StatusPoll(board, new WatchdogExecutor(rank), plan.ranks(), statusRequest, patience);
    }

    private WaitForGraph blame(StatusPoll roll, List<Stall> own) {
        Map<Integer, RankStatus> accounts = new TreeMap<>(roll.statuses);
        List<Long> calls = accounts.containsKey(rank) ? accounts.get(rank).callCounts() : List.of();
        accounts.put(
                rank,
                new RankStatus(
                        own,
                        calls,
                        watchedRank.peersWithPendingPuts(),
                        List.of(),
                        ControlMessages.ShrinkState.RUNNING,
                        false));
        // A death is news for all, so a rank that is gone with no news of it has closed.
        Map<Integer, NoReplyException> silences = new TreeMap<>(roll.noReplies);
        silences.replaceAll((peer, noReplyException) -> noReplyException.kind == Fault.Kind.DIED
                ? new NoReplyException(
                        Fault.Kind.CLOSED, noReplyException.text() + ": it closed the group, or died unseen")
                : noReplyException);
        faultBroadcast
                .departures()
                .forEach((peer, gone) -> silences.put(
                        peer, new NoReplyException(gone.died() ? Fault.Kind.DIED : Fault.Kind.CLOSED, gone.text())));
        silences.remove(rank);
        accounts.keySet().removeAll(silences.keySet());
        return new WaitForGraph(rank, accounts, silences, (one, other) -> islandOf[one] != islandOf[other]);
    }

    private void publish(Fault.Kind kind, List<Observation> culprits) {
        publish(new FaultReport(kind, rank, watchedRank.stalls(), culprits, List.of()));
    }

    private void publish(FaultReport faultReport) {
        if (!over.getAsBoolean()) {
            faultBroadcast.publish(faultReport);
        }
    }
}
