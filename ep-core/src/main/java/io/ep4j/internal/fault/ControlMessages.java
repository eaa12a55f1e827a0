package io.ep4j.internal.fault;

import io.ep4j.SetupException;
import io.ep4j.internal.net.RecordCodec;
import java.util.List;
import java.util.stream.Stream;

/** What sentries say to each other. A list of at most one stands for a value that may be absent. */
final class ControlMessages {
    private ControlMessages() {}

    /** How far a rank is with a shrink. */
    enum ShrinkState {
        RUNNING,
        /** It frees its old group, which a kernel of the caller's can hold up for any time. */
        FREEING,
        READY,
        /** It tries to open a new group. */
        OPENING,
        FAILED
    }

    /**
     * Asks a rank for its {@link RankStatus}.
     *
     * @param withCallCounts whether to include its calls, for which it must read its device
     * @param exclusionReason if not empty, why its shrink must fail
     */
    record StatusRequest(boolean withCallCounts, List<ShrinkProposal> proposal, String exclusionReason) {
        static final StatusRequest PLAIN = new StatusRequest(false, List.of(), "");
        static final StatusRequest WITH_CALL_COUNTS = new StatusRequest(true, List.of(), "");
    }

    /**
     * What a rank is doing.
     *
     * @param callCounts how many each endpoint has announced; empty if it was not asked, or cannot tell
     * @param accepted whether it has accepted the question's invitation
     */
    record RankStatus(
            List<Stall> stalls,
            List<Long> callCounts,
            List<Integer> peersWithPendingPuts,
            List<FaultReport> report,
            ShrinkState shrinkState,
            boolean accepted) {
        /** Returns how many calls an endpoint has announced, or -1 if that is not known. */
        long callsOn(int endpoint) {
            return endpoint < callCounts.size()
                    ? callCounts.get(endpoint)
                    : stalls.stream()
                            .filter(stall -> stall.queueIndex() == endpoint)
                            .mapToLong(Stall::callNumber)
                            .findFirst()
                            .orElse(-1);
        }
    }

    /** Asks survivors to meet at the first of them, under a token that is new for each attempt. */
    record ShrinkProposal(List<Integer> members, int port, String token) {}

    /** What passes from neighbour to neighbour. */
    record Notification(List<FaultReport> report, List<Departure> departure) {}

    /**
     * A rank will send no more.
     *
     * @param callCounts those that it had finished, if it closed in good order; else empty
     * @param text what it did, to follow "it"
     */
    record Departure(int rank, boolean died, List<Long> callCounts, String text) {
        /** Returns whether a wait for this rank is in vain, rather than for something that is on its way. */
        boolean neverEnds(Stall stall) {
            return stall.peers().contains(rank)
                    && (stall.queueIndex() >= callCounts.size()
                            || stall.callNumber() > callCounts.get(stall.queueIndex()));
        }
    }

    static StatusRequest decodeRequest(byte[] bytes, int ranks) {
        StatusRequest statusRequest = RecordCodec.decode(bytes, StatusRequest.class);
        for (ShrinkProposal shrinkProposal : statusRequest.proposal()) {
            List<Integer> members = shrinkProposal.members();
            requireRanks(members.stream(), ranks);
            if (!members.equals(members.stream().distinct().sorted().toList())
                    || shrinkProposal.port() < 0
                    || shrinkProposal.port() > 0xffff) {
                throw new SetupException(
                        "a peer sent an invitation to " + members + " at port " + shrinkProposal.port());
            }
        }
        return statusRequest;
    }

    static RankStatus decodeStatus(byte[] bytes, int ranks) {
        RankStatus rankStatus = RecordCodec.decode(bytes, RankStatus.class);
        requireRanks(rankStatus.peersWithPendingPuts().stream(), ranks);
        requireRanks(peersOf(rankStatus.stalls()), ranks);
        rankStatus.report().forEach(faultReport -> requireRanks(ranksOf(faultReport), ranks));
        return rankStatus;
    }

    static Notification decodeNotification(byte[] bytes, int ranks) {
        Notification notification = RecordCodec.decode(bytes, Notification.class);
        requireRanks(notification.departure().stream().map(Departure::rank), ranks);
        notification.report().forEach(faultReport -> requireRanks(ranksOf(faultReport), ranks));
        return notification;
    }

    private static Stream<Integer> peersOf(List<Stall> stalls) {
        return stalls.stream().flatMap(stall -> stall.peers().stream());
    }

    private static Stream<Integer> ranksOf(FaultReport faultReport) {
        return Stream.of(
                        Stream.of(faultReport.reporter()),
                        peersOf(faultReport.reporterStalls()),
                        faultReport.culpritRanks().stream(),
                        faultReport.others().stream().map(FaultReport.Observation::rank))
                .flatMap(ranks -> ranks);
    }

    private static void requireRanks(Stream<Integer> named, int ranks) {
        named.filter(rank -> rank < 0 || rank >= ranks).findFirst().ifPresent(rank -> {
            throw new SetupException(
                    "a peer spoke of rank " + rank + " in a group of " + ranks + "; run the same ep4j on every rank");
        });
    }
}
