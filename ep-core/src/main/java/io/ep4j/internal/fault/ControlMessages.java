package io.ep4j.internal.fault;

import io.ep4j.SetupException;
import io.ep4j.internal.net.RecordCodec;
import java.util.List;

/**
 * The messages that watchdogs send each other, and the checks of those that arrive. The codec has no optional values,
 * so a list of at most one element stands for one.
 */
final class ControlMessages {
    private ControlMessages() {}

    /** How far a rank has come in a shrink. */
    enum ShrinkState {
        /** The rank has not called shrink(). */
        RUNNING,
        /** The rank is freeing its old group. One of the application's kernels can hold that up for any time. */
        FREEING,
        /** The rank can accept a proposal. */
        READY,
        /** The rank has accepted a proposal, and is opening that group or has opened it. */
        OPENING,
        FAILED
    }

    /**
     * Asks a rank for its {@link RankStatus}.
     *
     * @param withCallCounts whether to include the call counts, for which the rank must read its device's memory
     * @param exclusionReason if not empty, the receiver's shrink must fail for this reason
     * @param candidates the ranks that the sender's shrink is among. The proposal and the reason hold only for a receiver
     *     whose shrink is among the same ranks
     */
    record StatusRequest(
            boolean withCallCounts, List<ShrinkProposal> proposal, String exclusionReason, List<Integer> candidates) {
        static final StatusRequest PLAIN = new StatusRequest(false, List.of(), "", List.of());
        static final StatusRequest WITH_CALL_COUNTS = new StatusRequest(true, List.of(), "", List.of());
    }

    /**
     * What a rank is doing.
     *
     * @param callCounts how many calls each call queue has announced, or empty if they were not requested or are
     *     unknown
     * @param closing whether the rank is closing its network, so that the end of its links is expected
     * @param accepted whether the rank has accepted the request's proposal
     */
    record RankStatus(
            List<Stall> stalls,
            List<Long> callCounts,
            List<Integer> peersWithPendingPuts,
            boolean closing,
            List<FaultReport> report,
            ShrinkState shrinkState,
            boolean accepted) {
        /** Returns the status of a rank that is neither closing nor shrinking. */
        static RankStatus running(List<Stall> stalls, List<Long> callCounts, List<Integer> pendingPuts) {
            return new RankStatus(stalls, callCounts, pendingPuts, false, List.of(), ShrinkState.RUNNING, false);
        }

        /** Returns how many calls a call queue has announced, or -1 if that is unknown. */
        long callsOn(int queueIndex) {
            return queueIndex < callCounts.size()
                    ? callCounts.get(queueIndex)
                    : stalls.stream()
                            .filter(stall -> stall.queueIndex() == queueIndex)
                            .mapToLong(Stall::callNumber)
                            .findFirst()
                            .orElse(-1);
        }

        boolean isShrinking() {
            return shrinkState == ShrinkState.READY || shrinkState == ShrinkState.OPENING;
        }
    }

    /** Proposes a new group, whose rendezvous is at a port of the first member. Each attempt has a new token. */
    record ShrinkProposal(List<Integer> members, int port, String token) {}

    /** A fault report or a departure, which passes from neighbour to neighbour. */
    record Notification(List<FaultReport> report, List<Departure> departure) {}

    /**
     * Says that a rank will send nothing more, because it has closed the group, aborted or died.
     *
     * @param callCounts the calls that the rank had finished on each call queue if it closed in good order, else empty
     * @param text what the rank did, to follow "rank 3"
     */
    record Departure(int rank, boolean died, List<Long> callCounts, String text) {
        /** Returns whether a wait is for something that this rank never sent, rather than for data still in flight. */
        boolean leavesUnanswered(Stall stall) {
            int queue = stall.queueIndex();
            return stall.peers().contains(rank)
                    && (queue >= callCounts.size() || stall.callNumber() > callCounts.get(queue));
        }
    }

    static StatusRequest decodeRequest(byte[] bytes, int ranks) {
        StatusRequest request = RecordCodec.decode(bytes, StatusRequest.class);
        for (ShrinkProposal proposal : request.proposal()) {
            List<Integer> members = proposal.members();
            checkRanks(members, ranks);
            if (!members.equals(members.stream().distinct().sorted().toList())
                    || proposal.port() < 0
                    || proposal.port() > 0xffff) {
                throw new SetupException(
                        "a peer proposed the invalid group " + members + " at port " + proposal.port());
            }
        }
        return request;
    }

    static RankStatus decodeStatus(byte[] bytes, int ranks) {
        RankStatus status = RecordCodec.decode(bytes, RankStatus.class);
        checkRanks(status.peersWithPendingPuts(), ranks);
        status.stalls().forEach(stall -> checkRanks(stall, ranks));
        status.report().forEach(report -> checkRanks(report, ranks));
        return status;
    }

    static Notification decodeNotification(byte[] bytes, int ranks) {
        Notification notification = RecordCodec.decode(bytes, Notification.class);
        notification.departure().forEach(departure -> checkRanks(List.of(departure.rank()), ranks));
        notification.report().forEach(report -> checkRanks(report, ranks));
        return notification;
    }

    private static void checkRanks(FaultReport report, int ranks) {
        checkRanks(List.of(report.reporter()), ranks);
        checkRanks(report.culpritRanks(), ranks);
        report.reporterStalls().forEach(stall -> checkRanks(stall, ranks));
        report.others().forEach(other -> checkRanks(List.of(other.rank()), ranks));
    }

    private static void checkRanks(Stall stall, int ranks) {
        checkRanks(stall.unheard(), ranks);
        checkRanks(stall.peers(), ranks);
    }

    private static void checkRanks(List<Integer> named, int ranks) {
        for (int rank : named) {
            if (rank < 0 || rank >= ranks) {
                throw new SetupException(
                        "a peer named rank " + rank + " in a group of " + ranks + "; run the same ep4j on every rank");
            }
        }
    }
}
