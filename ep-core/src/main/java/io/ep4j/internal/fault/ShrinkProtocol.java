package io.ep4j.internal.fault;

import com.google.common.collect.Lists;
import io.ep4j.BadConfigException;
import io.ep4j.Fault;
import io.ep4j.SetupException;
import io.ep4j.internal.concurrent.RunningTime;
import io.ep4j.internal.fault.ControlMessages.RankStatus;
import io.ep4j.internal.fault.ControlMessages.ShrinkProposal;
import io.ep4j.internal.fault.ControlMessages.ShrinkState;
import io.ep4j.internal.fault.ControlMessages.StatusRequest;
import io.ep4j.internal.fault.ControlPlane.NoReplyException;
import io.ep4j.internal.fault.ControlPlane.ShrinkAttempt;
import io.ep4j.internal.rendezvous.RegroupRendezvous;
import io.ep4j.internal.text.Format;
import io.ep4j.spi.Rendezvous;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.function.BiFunction;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * How the survivors agree on a smaller group. The lowest rank that is shrinking is the leader. It polls the other
 * ranks, and proposes a group of those that are ready.
 *
 * <p>Opening the proposed group is the agreement. Opening needs every member, and a rank opens one group at a time and
 * keeps the first that succeeds. Any two strict majorities share a rank, so only one of them can open.
 *
 * <p>An attempt that fails on this rank may have succeeded on others, and those ranks could shrink again. So a later
 * attempt also needs a strict majority of each earlier attempt whose members had all gathered. That leaves the other
 * ranks in a minority.
 *
 * <p>All of this is among the <em>candidates</em>, which are all ranks unless the caller has named the survivors.
 */
final class ShrinkProtocol {
    private static final Duration MIN_ARRIVAL_TIMEOUT = Duration.ofSeconds(3);
    private static final Duration POLL_TIMEOUT = Duration.ofMillis(500);
    private static final Duration PROPOSAL_TIMEOUT = Duration.ofSeconds(3);

    /** How many of the ranks just below it a rank asks first, when it looks for a leader. */
    private static final int NEAREST_RANKS = 4;

    private static final int MAX_ATTEMPTS_PER_MEMBERSHIP = 2;

    private final int rank;
    private final int ranks;
    private final ControlPlane controlPlane;
    private final FaultBroadcast broadcast;
    private final Duration attemptsTimeout;

    // This object's lock guards the fields below.
    private final List<List<Integer>> gatheredAttempts = new ArrayList<>();
    private List<Integer> candidates = List.of();
    private List<Integer> requiredMajority = List.of();
    private ShrinkState state = ShrinkState.RUNNING;
    private @Nullable ShrinkProposal accepted;
    private @Nullable ShrinkAttempt currentAttempt;
    private boolean gathered;
    private String exclusionReason = "";
    private boolean closed;

    /** Takes, as {@code attemptsTimeout}, how long attempts may go on after the wait for the other ranks to arrive. */
    ShrinkProtocol(int rank, int ranks, ControlPlane controlPlane, FaultBroadcast broadcast, Duration attemptsTimeout) {
        this.rank = rank;
        this.ranks = ranks;
        this.controlPlane = controlPlane;
        this.broadcast = broadcast;
        this.attemptsTimeout = attemptsTimeout;
    }

    /**
     * Returns this rank's state, as the sender of a request should see it. A rank that has named the survivors has given
     * up on a shrink among all ranks, so a rank that is still in such a shrink must not wait for it.
     */
    synchronized ShrinkState stateFor(StatusRequest request) {
        boolean hasGivenUp = request.candidates().size() == ranks && !candidates.isEmpty() && candidates.size() < ranks;
        return hasGivenUp ? ShrinkState.FAILED : state;
    }

    synchronized void requireMajorityOf(List<Integer> someRanks) {
        requiredMajority = someRanks;
    }

    synchronized void begin(List<Integer> named) {
        candidates = named;
        state = ShrinkState.FREEING;
        exclusionReason = "";
    }

    /**
     * Returns whether this rank accepts the request's proposal. It then accepts no other until that attempt has ended.
     */
    synchronized boolean onRequest(StatusRequest request) {
        if (!request.candidates().equals(candidates)) {
            return false;
        }
        exclusionReason = request.exclusionReason().isEmpty() ? exclusionReason : request.exclusionReason();
        List<ShrinkProposal> proposal = request.proposal();
        boolean accepts = !proposal.isEmpty() && tryAccept(proposal.get(0).members());
        accepted = accepts ? proposal.get(0) : accepted;
        if (shouldStopWaiting()) {
            notifyAll();
        }
        return accepts;
    }

    private synchronized boolean tryAccept(List<Integer> members) {
        boolean accepts = state == ShrinkState.READY && members.contains(rank) && isQuorum(members);
        state = accepts ? ShrinkState.OPENING : state;
        return accepts;
    }

    /**
     * Cancels the attempt in progress if one of its members has died before all members have gathered. Until then the
     * rendezvous cannot notice the death. Afterwards the rendezvous notices it and gives every member the same outcome,
     * and a member that cancelled could miss the last reply while the other members open the group.
     */
    void onDeath(int member) {
        ShrinkAttempt attempt;
        synchronized (this) {
            attempt = gathered ? null : currentAttempt;
        }
        if (attempt != null && attempt.proposal().members().contains(member)) {
            attempt.rendezvous().close();
        }
    }

    void close() {
        ShrinkAttempt attempt;
        synchronized (this) {
            closed = true;
            attempt = currentAttempt;
            notifyAll();
        }
        if (attempt != null) {
            attempt.rendezvous().close();
        }
    }

    private synchronized boolean isQuorum(Collection<Integer> members) {
        return Stream.concat(Stream.of(candidates, requiredMajority), gatheredAttempts.stream())
                .map(voters ->
                        voters.stream().filter(Set.copyOf(candidates)::contains).toList())
                .allMatch(voters -> voters.isEmpty()
                        || 2 * voters.stream().filter(members::contains).count() > voters.size());
    }

    private synchronized List<Integer> candidates() {
        return candidates;
    }

    <T> T run(Duration timeout, BiFunction<List<Integer>, Rendezvous, T> opener) {
        enter(ShrinkState.READY);
        try {
            return new ShrinkCall<>(timeout, opener).run();
        } catch (RuntimeException | Error e) {
            enter(ShrinkState.FAILED);
            throw e;
        }
    }

    private synchronized void enter(ShrinkState next) {
        state = next;
        accepted = null;
        currentAttempt = null;
        gathered = false;
    }

    /** Waits briefly for a proposal, and returns the accepted one, if any. It throws if this rank's shrink is over. */
    private synchronized @Nullable ShrinkProposal awaitProposal(long millis) {
        try {
            if (!shouldStopWaiting()) {
                TimeUnit.MILLISECONDS.timedWait(this, millis);
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        if (closed) {
            throw new IllegalStateException("rank " + rank + ": the group was closed during shrink()");
        } else if (Thread.currentThread().isInterrupted()) {
            throw cannotShrink("its thread was interrupted");
        } else if (!exclusionReason.isEmpty()) {
            throw cannotShrink(exclusionReason);
        }
        return accepted;
    }

    private synchronized boolean shouldStopWaiting() {
        return accepted != null || closed || !exclusionReason.isEmpty();
    }

    private SetupException cannotShrink(String reason) {
        return new SetupException("rank " + rank + " cannot shrink the group: " + reason);
    }

    private StatusPoll newPoll(StatusRequest request, Duration timeout) {
        return new StatusPoll(controlPlane, rank, ranks, request, timeout);
    }

    /** The state of one call of shrink(). Its methods return the new group, or nothing if the call must try again. */
    private final class ShrinkCall<T> {
        private final BiFunction<List<Integer>, Rendezvous, T> opener;
        private final Duration arrivalTimeout;
        private final Duration setUpStepTimeout;
        private final long finalDeadline;
        private final List<Integer> candidates = candidates();
        private final StatusRequest stateRequest = new StatusRequest(false, List.of(), "", candidates);
        private final boolean named = candidates.size() < ranks;
        private final SortedSet<Integer> ready = new TreeSet<>();
        private final Map<List<Integer>, Integer> attemptsByMembers = new HashMap<>();
        private long arrivalDeadline;
        private String lastFailure = "none could be started";

        ShrinkCall(Duration timeout, BiFunction<List<Integer>, Rendezvous, T> opener) {
            this.opener = opener;
            arrivalTimeout = ShortWaits.max(timeout, MIN_ARRIVAL_TIMEOUT);
            setUpStepTimeout = RegroupRendezvous.stepTimeout(timeout);
            arrivalDeadline = RunningTime.nanoTime() + arrivalTimeout.toNanos();
            finalDeadline = arrivalDeadline + attemptsTimeout.toNanos();
        }

        T run() {
            for (long pause = 0; RunningTime.nanoTime() - finalDeadline < 0; pause = Math.min(2 * pause + 10, 200)) {
                // Two ranks that cannot reach each other both lead. The random pause lets one of them win.
                ShrinkProposal proposal =
                        awaitProposal(pause + ThreadLocalRandom.current().nextLong(pause + 1));
                Optional<T> opened = proposal != null
                        ? open(() -> new ShrinkAttempt(proposal, controlPlane.join(proposal, setUpStepTimeout)))
                        : hasLowerLeader() ? Optional.empty() : lead();
                if (opened.isPresent()) {
                    return opened.get();
                }
            }
            throw cannotShrink("no attempt succeeded within " + Format.duration(arrivalTimeout.plus(attemptsTimeout))
                    + " (" + lastFailure + "); see the other ranks' logs, or raise rendezvous.timeout");
        }

        /** Each rank asks the ranks just below it first, which spreads the requests over the group. */
        private boolean hasLowerLeader() {
            List<Integer> lower = Lists.reverse(candidates).stream()
                    .filter(other -> other < rank && !broadcast.isDead(other))
                    .toList();
            StatusPoll poll = newPoll(stateRequest, POLL_TIMEOUT);
            BooleanSupplier found = () -> mustFollow(poll);
            poll.add(lower.subList(0, Math.min(NEAREST_RANKS, lower.size()))).run(found);
            return mustFollow(poll.add(lower).run(found));
        }

        private boolean mustFollow(StatusPoll poll) {
            return shouldStopWaiting()
                    || poll.statuses.headMap(rank).values().stream().anyMatch(RankStatus::isShrinking);
        }

        /** Polls the ranks that are not yet ready, and proposes a group once no further rank is worth waiting for. */
        private Optional<T> lead() {
            ready.add(rank);
            List<Integer> others = candidates.stream()
                    .filter(other -> !ready.contains(other) && !broadcast.isDead(other))
                    .toList();
            StatusPoll poll = newPoll(stateRequest, POLL_TIMEOUT).add(others);
            if (mustFollow(poll.run(ShrinkProtocol.this::shouldStopWaiting))) {
                ready.clear();
                return Optional.empty();
            }
            List<Integer> blamed = broadcast.blamedFor(
                    Fault.Kind.FROZEN, Fault.Kind.STALLED, Fault.Kind.UNREACHABLE, Fault.Kind.DEVICE_FAILED);
            boolean inTime = RunningTime.nanoTime() - arrivalDeadline < 0;
            SortedSet<Integer> possible = new TreeSet<>(ready);
            boolean awaitsMore = false;
            for (int other : others) {
                RankStatus status = poll.statuses.get(other);
                ShrinkState theirs = status == null ? ShrinkState.RUNNING : status.shrinkState();
                NoReplyException noReply = poll.noReplies.get(other);
                if (theirs == ShrinkState.READY) {
                    ready.add(other);
                    possible.add(other);
                } else if (mayStillCome(theirs, noReply)) {
                    possible.add(other);
                    awaitsMore |= theirs == ShrinkState.OPENING
                            || (inTime && (theirs == ShrinkState.FREEING || !blamed.contains(other)));
                }
            }
            ready.removeIf(broadcast::isDead);
            if (!isQuorum(possible) || (!inTime && !awaitsMore && !isQuorum(ready))) {
                throw failAll(describeMinority(possible));
            }
            return awaitsMore || !isQuorum(ready) ? Optional.empty() : propose(List.copyOf(ready));
        }

        /** A rank that the caller has named may be about to try again, after a shrink that lacked a majority. */
        private boolean mayStillCome(ShrinkState theirs, @Nullable NoReplyException noReply) {
            return (named || theirs != ShrinkState.FAILED) && (noReply == null || noReply.kind != Fault.Kind.DIED);
        }

        private String describeMinority(SortedSet<Integer> possible) {
            SortedSet<Integer> left = isQuorum(possible) ? ready : possible;
            return "only " + Format.ranks(left) + " of " + (named ? "the survivors " + candidates : ranks)
                    + (isQuorum(possible)
                            ? " called shrink() within " + Format.duration(arrivalTimeout)
                            : " can take part")
                    + ", which is no strict majority"
                    + (2 * left.size() > candidates.size() ? " of an earlier attempt that may have succeeded" : "")
                    + "; the other ranks may have formed a group, so close this one and join theirs, or name the"
                    + " survivors if you know that the others are gone";
        }

        private Optional<T> propose(List<Integer> members) {
            int attempts = attemptsByMembers.getOrDefault(members, 0);
            Optional<Integer> cutOff = broadcast.blamedFor(Fault.Kind.LINK, Fault.Kind.UNREACHABLE).stream()
                    .filter(members::contains)
                    .max(Integer::compare);
            if (attempts > 0 && cutOff.isPresent()) {
                ready.clear();
                exclude(List.of(cutOff.get()), "it is left out, as its link is still down: " + lastFailure);
                return Optional.empty();
            } else if (attempts >= MAX_ATTEMPTS_PER_MEMBERSHIP) {
                throw failAll("the group of " + Format.ranks(members) + ", renumbered, cannot open: " + lastFailure);
            }
            ready.clear();
            return tryAccept(members) ? open(() -> sendProposal(members)) : Optional.empty();
        }

        private ShrinkAttempt sendProposal(List<Integer> members) {
            ShrinkAttempt attempt = controlPlane.host(members, setUpStepTimeout);
            StatusPoll poll =
                    newPoll(new StatusRequest(false, List.of(attempt.proposal()), "", candidates), PROPOSAL_TIMEOUT);
            poll.add(members.subList(1, members.size())).run(() -> !poll.noReplies.isEmpty());
            if (poll.statuses.values().stream().filter(RankStatus::accepted).count() < members.size() - 1) {
                attempt.rendezvous().close();
                throw new SetupException("not all of " + Format.ranks(members) + " accepted the proposal"
                        + (named ? "; name the same survivors on every rank" : ""));
            }
            return attempt;
        }

        /** Makes one attempt to open a group. If the attempt fails, this rank is ready for another. */
        private Optional<T> open(Supplier<ShrinkAttempt> start) {
            ShrinkAttempt attempt = null;
            try {
                attempt = start.get();
                List<Integer> members = attempt.proposal().members();
                synchronized (ShrinkProtocol.this) {
                    currentAttempt = attempt;
                }
                requireAlive(members);
                attempt.rendezvous().allGather(new byte[0]);
                synchronized (ShrinkProtocol.this) {
                    gatheredAttempts.add(members);
                    gathered = true;
                }
                // A death that was reported just before may still be about to close the rendezvous.
                requireAlive(members);
                attemptsByMembers.merge(members, 1, Integer::sum);
                T opened = opener.apply(members, attempt.rendezvous());
                enter(ShrinkState.OPENING);
                return Optional.of(opened);
            } catch (SetupException | BadConfigException e) {
                if (attempt != null) {
                    attempt.rendezvous().close();
                    arrivalDeadline = RunningTime.nanoTime() + arrivalTimeout.toNanos();
                }
                lastFailure = Format.messageOf(e);
                enter(ShrinkState.READY);
                return Optional.empty();
            }
        }

        private void requireAlive(List<Integer> members) {
            if (members.stream().anyMatch(broadcast::isDead)) {
                throw new SetupException("one of " + Format.ranks(members) + " died after the proposal");
            }
        }

        /**
         * Makes the shrink fail on every rank that is ready, and returns this rank's error. This rank remains the
         * leader until those ranks have received the reason. Otherwise another rank would take over as the leader, and
         * report a different reason.
         */
        private SetupException failAll(String reason) {
            enter(ShrinkState.OPENING);
            exclude(ready.stream().filter(other -> other != rank).toList(), reason);
            return cannotShrink(reason);
        }

        private void exclude(List<Integer> peers, String reason) {
            newPoll(new StatusRequest(false, List.of(), reason, candidates), PROPOSAL_TIMEOUT)
                    .add(peers)
                    .run(() -> false);
        }
    }
}
