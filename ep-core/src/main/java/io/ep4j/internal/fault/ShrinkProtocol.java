package io.ep4j.internal.fault;

import io.ep4j.BadConfigException;
import io.ep4j.EpException;
import io.ep4j.Fault;
import io.ep4j.SetupException;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlMessages.ShrinkProposal;
import io.ep4j.internal.fault.ControlMessages.ShrinkState;
import io.ep4j.internal.fault.ControlMessages.StatusRequest;
import io.ep4j.internal.fault.ControlPlane.ShrinkAttempt;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Rendezvous;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * How survivors agree on who is left. The lowest rank that is shrinking calls the roll and invites those who are ready.
 * Opening their group is the agreement: it needs every one of them, and a rank opens one at a time and keeps the first.
 * So of two strict majorities, which share a rank, only one can open.
 *
 * <p>An attempt that fails here may have succeeded elsewhere, and those ranks could shrink in their turn. So a later
 * attempt also needs a strict majority of each earlier one that had gathered, which leaves them a minority.
 */
final class ShrinkProtocol {
    private static final Duration LEAST_WAIT = Duration.ofSeconds(3);
    private static final Duration LEAST_STEP = Duration.ofSeconds(20);
    private static final Duration ROLL_PATIENCE = Duration.ofMillis(500);
    private static final Duration INVITE_PATIENCE = Duration.ofSeconds(3);
    private static final int NEAREST = 4;
    private static final int TRIES = 2;

    private final int rank;
    private final int ranks;
    private final ControlPlane board;
    private final FaultBroadcast faultBroadcast;
    private final Duration longest;

    // This object's lock guards these.
    private final List<List<Integer>> gathered = new ArrayList<>();
    private ShrinkState state = ShrinkState.RUNNING;
    private @Nullable ShrinkProposal invited;
    private @Nullable ShrinkAttempt attempt;
    private String dismissal = "";
    private boolean closed;

    /** Takes, as {@code longest}, how long attempts may go on beyond the wait for the others. */
    ShrinkProtocol(int rank, int ranks, ControlPlane board, FaultBroadcast faultBroadcast, Duration longest) {
        this.rank = rank;
        this.ranks = ranks;
        this.board = board;
        this.faultBroadcast = faultBroadcast;
        this.longest = longest;
    }

    synchronized ShrinkState state() {
        return state;
    }

    synchronized void begin() {
        state = ShrinkState.FREEING;
        dismissal = "";
    }

    /** Returns whether this rank takes a question's invitation, and so no other until that attempt has ended. */
    synchronized boolean onRequest(StatusRequest statusRequest) {
        dismissal = statusRequest.exclusionReason().isEmpty() ? dismissal : statusRequest.exclusionReason();
        boolean takes = !statusRequest.proposal().isEmpty()
                && engage(statusRequest.proposal().get(0).members());
        invited = takes ? statusRequest.proposal().get(0) : invited;
        if (isCalledAway()) {
            notifyAll();
        }
        return takes;
    }

    private synchronized boolean engage(List<Integer> members) {
        boolean free = state == ShrinkState.READY && members.contains(rank) && isQuorum(members);
        state = free ? ShrinkState.OPENING : state;
        return free;
    }

    /** Ends the attempt in progress if it needs a rank that has died, which might never be missed otherwise. */
    void cancelAttemptWith(int dead) {
        ShrinkAttempt current = current();
        if (current != null && current.proposal().members().contains(dead)) {
            current.rendezvous().close();
        }
    }

    void close() {
        synchronized (this) {
            closed = true;
            notifyAll();
        }
        cancelAttemptWith(rank);
    }

    private synchronized @Nullable ShrinkAttempt current() {
        return attempt;
    }

    private synchronized boolean isQuorum(Collection<Integer> members) {
        return 2 * members.size() > ranks
                && gathered.stream()
                        .allMatch(earlier ->
                                2 * earlier.stream().filter(members::contains).count() > earlier.size());
    }

    <T> T run(Duration timeout, BiFunction<List<Integer>, Rendezvous, T> opener) {
        become(ShrinkState.READY);
        try {
            return new Run<>(timeout, opener).run();
        } catch (RuntimeException | Error e) {
            become(ShrinkState.FAILED);
            throw e;
        }
    }

    private synchronized void become(ShrinkState next) {
        state = next;
        invited = null;
        attempt = null;
    }

    /** Waits a little for an invitation, and throws if the shrink is over for this rank. */
    private synchronized Optional<ShrinkProposal> awaitInvitation(long millis) {
        try {
            if (!isCalledAway()) {
                TimeUnit.MILLISECONDS.timedWait(this, millis);
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        if (closed) {
            throw new IllegalStateException("rank " + rank + ": the group was closed during shrink()");
        } else if (Thread.currentThread().isInterrupted()) {
            throw refusal("it was interrupted");
        } else if (!dismissal.isEmpty()) {
            throw refusal(dismissal);
        }
        return Optional.ofNullable(invited);
    }

    private synchronized boolean isCalledAway() {
        return invited != null || closed || !dismissal.isEmpty();
    }

    private SetupException refusal(String reason) {
        return new SetupException("rank " + rank + " cannot shrink the group: " + reason);
    }

    private StatusPoll roll(StatusRequest statusRequest, Duration patience) {
        return new StatusPoll(board, new WatchdogExecutor(rank), ranks, statusRequest, patience);
    }

    private static boolean isShrinking(RankStatus rankStatus) {
        return rankStatus.shrinkState() == ShrinkState.READY || rankStatus.shrinkState() == ShrinkState.OPENING;
    }

    /** One call of shrink(). */
    private final class Run<T> {
        private final BiFunction<List<Integer>, Rendezvous, T> opener;
        private final Duration wait;
        private final Duration step;
        private final long giveUp;
        private final SortedSet<Integer> ready = new TreeSet<>();
        private final Map<List<Integer>, Integer> failures = new HashMap<>();
        private long deadline;
        private String lastFailure = "none got under way";

        Run(Duration timeout, BiFunction<List<Integer>, Rendezvous, T> opener) {
            this.opener = opener;
            wait = ShortWaits.longer(timeout, LEAST_WAIT);
            step = ShortWaits.longer(timeout, LEAST_STEP);
            deadline = System.nanoTime() + wait.toNanos();
            giveUp = deadline + longest.toNanos();
        }

        T run() {
            for (long pause = 0; System.nanoTime() - giveUp < 0; pause = Math.min(2 * pause + 10, 200)) {
                // Two ranks that cannot reach each other both lead, and chance lets one win.
                ShrinkProposal shrinkProposal = awaitInvitation(
                                pause + ThreadLocalRandom.current().nextLong(pause + 1))
                        .orElse(null);
                Optional<T> opened = shrinkProposal != null
                        ? open(() -> new ShrinkAttempt(shrinkProposal, board.join(shrinkProposal, step)))
                        : followsAnother() ? Optional.empty() : lead();
                if (opened.isPresent()) {
                    return opened.get();
                }
            }
            throw refusal("no attempt succeeded within " + Format.duration(wait.plus(longest)) + " (" + lastFailure
                    + "); see the other ranks' logs, or raise rendezvous.timeout");
        }

        /** Each rank asks those just below it first, which spreads the questions over the group. */
        private boolean followsAnother() {
            List<Integer> lower = IntStream.iterate(rank - 1, other -> other >= 0, other -> other - 1)
                    .filter(other -> !faultBroadcast.isDead(other))
                    .boxed()
                    .toList();
            StatusPoll roll = roll(StatusRequest.PLAIN, ROLL_PATIENCE);
            Supplier<Boolean> found =
                    () -> isCalledAway() || roll.statuses.values().stream().anyMatch(ShrinkProtocol::isShrinking);
            roll.add(lower.subList(0, Math.min(NEAREST, lower.size()))).run(found::get);
            roll.add(lower).run(found::get);
            return found.get();
        }

        private Optional<T> lead() {
            ready.add(rank);
            List<Integer> others = IntStream.range(0, ranks)
                    .filter(other -> !ready.contains(other) && !faultBroadcast.isDead(other))
                    .boxed()
                    .toList();
            StatusPoll roll =
                    roll(StatusRequest.PLAIN, ROLL_PATIENCE).add(others).run(ShrinkProtocol.this::isCalledAway);
            if (isCalledAway() || roll.statuses.headMap(rank).values().stream().anyMatch(ShrinkProtocol::isShrinking)) {
                ready.clear();
                return Optional.empty();
            }
            List<Integer> writtenOff =
                    faultBroadcast.blamedFor(Fault.Kind.FROZEN, Fault.Kind.STALLED, Fault.Kind.UNREACHABLE);
            boolean patient = System.nanoTime() - deadline < 0;
            SortedSet<Integer> possible = new TreeSet<>(ready);
            boolean awaits = false;
            for (int other : others) {
                RankStatus rankStatus = roll.statuses.get(other);
                ShrinkState theirs = rankStatus == null ? ShrinkState.RUNNING : rankStatus.shrinkState();
                ControlPlane.NoReplyException noReplyException = roll.noReplies.get(other);
                if (theirs == ShrinkState.READY) {
                    ready.add(other);
                    possible.add(other);
                } else if (theirs != ShrinkState.FAILED
                        && (noReplyException == null || noReplyException.kind != Fault.Kind.DIED)) {
                    possible.add(other);
                    awaits |= theirs == ShrinkState.OPENING
                            || (patient && (theirs == ShrinkState.FREEING || !writtenOff.contains(other)));
                }
            }
            ready.removeIf(faultBroadcast::isDead);
            if (!isQuorum(possible) || (!patient && !awaits && !isQuorum(ready))) {
                throw dismissAll(minority(possible));
            }
            return awaits || !isQuorum(ready) ? Optional.empty() : invite(List.copyOf(ready));
        }

        private String minority(SortedSet<Integer> possible) {
            SortedSet<Integer> left = isQuorum(possible) ? ready : possible;
            return "only " + Format.ranks(left) + " of " + ranks
                    + (isQuorum(possible) ? " came within " + Format.duration(wait) : " can still come")
                    + ", and that is no strict majority"
                    + (2 * left.size() > ranks ? " of an attempt that may have succeeded" : "")
                    + "; the others may have gone on without them, so close the group and join a new generation";
        }

        private Optional<T> invite(List<Integer> members) {
            int failed = failures.getOrDefault(members, 0);
            Optional<Integer> cutOff = faultBroadcast.blamedFor(Fault.Kind.LINK, Fault.Kind.UNREACHABLE).stream()
                    .filter(members::contains)
                    .max(Integer::compare);
            if (failed > 0 && cutOff.isPresent()) {
                ready.clear();
                dismiss(
                        List.of(cutOff.get()),
                        "the others go on without it, as its link is still down: " + lastFailure);
                return Optional.empty();
            } else if (failed >= TRIES) {
                throw dismissAll(
                        "the group of " + Format.ranks(members) + ", numbered anew, cannot open: " + lastFailure);
            }
            ready.clear();
            if (!engage(members)) {
                return Optional.empty();
            }
            return open(() -> {
                ShrinkAttempt shrinkAttempt = board.host(members, step);
                StatusPoll roll =
                        roll(new StatusRequest(false, List.of(shrinkAttempt.proposal()), ""), INVITE_PATIENCE);
                roll.add(members.subList(1, members.size())).run(() -> !roll.noReplies.isEmpty());
                if (roll.statuses.values().stream().filter(RankStatus::accepted).count() < members.size() - 1) {
                    shrinkAttempt.rendezvous().close();
                    throw new SetupException("not all of " + Format.ranks(members) + " took the invitation");
                }
                return shrinkAttempt;
            });
        }

        /** Makes one attempt, and is ready for another if it fails. */
        private Optional<T> open(Supplier<ShrinkAttempt> meeting) {
            ShrinkAttempt shrinkAttempt = null;
            try {
                shrinkAttempt = meeting.get();
                List<Integer> members = shrinkAttempt.proposal().members();
                synchronized (ShrinkProtocol.this) {
                    attempt = shrinkAttempt;
                }
                if (members.stream().anyMatch(faultBroadcast::isDead)) {
                    throw new SetupException("one of " + Format.ranks(members) + " has gone since");
                }
                shrinkAttempt.rendezvous().allGather(new byte[0]);
                synchronized (ShrinkProtocol.this) {
                    gathered.add(members);
                }
                failures.merge(members, 1, Integer::sum);
                T opened = opener.apply(members, shrinkAttempt.rendezvous());
                become(ShrinkState.OPENING);
                return Optional.of(Objects.requireNonNull(opened));
            } catch (SetupException | BadConfigException e) {
                return failed(shrinkAttempt, e);
            }
        }

        private Optional<T> failed(@Nullable ShrinkAttempt shrinkAttempt, EpException error) {
            if (shrinkAttempt != null) {
                shrinkAttempt.rendezvous().close();
                deadline = System.nanoTime() + wait.toNanos();
            }
            lastFailure = Format.messageOf(error);
            become(ShrinkState.READY);
            return Optional.empty();
        }

        private SetupException dismissAll(String reason) {
            become(ShrinkState.FAILED);
            dismiss(ready.stream().filter(other -> other != rank).toList(), reason);
            return refusal(reason);
        }

        private void dismiss(List<Integer> whom, String reason) {
            roll(new StatusRequest(false, List.of(), reason), INVITE_PATIENCE)
                    .add(whom)
                    .run(() -> false);
        }
    }
}
