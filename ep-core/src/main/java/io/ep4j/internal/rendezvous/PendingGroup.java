package io.ep4j.internal.rendezvous;

import io.ep4j.internal.text.Format;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** The ranks of one group as they arrive at the hub, and what is wrong with them. The hub's lock guards it. */
final class PendingGroup {
    /** How long ranks that disagree on the job's size wait for stragglers, who should hear the same. */
    private static final Duration GRACE = Duration.ofSeconds(3);

    final JoinRequest first;
    final AllGatherState allGatherState;
    private final List<JoinRequest> seats = new ArrayList<>();
    private int fewest = Integer.MAX_VALUE;
    private int most;
    private long deadline;

    /** Whether the verdict is in, and the verdict: empty if the group has formed. */
    boolean decided;

    String fault = "";

    PendingGroup(JoinRequest first, AtomicInteger owed) {
        this.first = first;
        allGatherState = new AllGatherState(first.groupRanks(), owed);
        deadline = System.nanoTime() + Duration.ofMillis(first.timeoutMillis()).toNanos();
    }

    void seat(JoinRequest joinRequest) {
        seats.add(joinRequest);
        fewest = Math.min(fewest, joinRequest.groupRanks());
        most = Math.max(most, joinRequest.groupRanks());
        if (fewest < most && seats.size() >= fewest && nanosLeft() > GRACE.toNanos()) {
            deadline = System.nanoTime() + GRACE.toNanos();
        }
    }

    boolean full() {
        return seats.size() >= most;
    }

    int seated() {
        return seats.size();
    }

    long nanosLeft() {
        return deadline - System.nanoTime();
    }

    /**
     * Gives the verdict on those who are here.
     *
     * @param hint what else the hub knows that could explain a missing rank
     */
    void decide(String hint) {
        List<String> faults = new ArrayList<>();
        Map<Integer, List<Integer>> sizes = new TreeMap<>();
        Map<Integer, List<String>> claims = new TreeMap<>();
        for (JoinRequest seat : seats) {
            sizes.computeIfAbsent(seat.ranks(), size -> new ArrayList<>()).add(seat.rank());
            claims.computeIfAbsent(seat.rank(), rank -> new ArrayList<>()).add(seat.process());
        }
        if (sizes.size() > 1) {
            faults.add("ranks disagree on the job's size: "
                    + sizes.entrySet().stream()
                            .map(size -> size.getKey() + " on " + Format.ranks(size.getValue()))
                            .collect(Collectors.joining(", "))
                    + "; give all the same value of ranks");
        }
        List<String> twice = claims.entrySet().stream()
                .filter(claim -> claim.getValue().size() > 1)
                .map(claim -> "rank " + claim.getKey() + " is claimed "
                        + (claim.getValue().size() == 2
                                ? "twice"
                                : claim.getValue().size() + " times") + ", by "
                        + Format.joinFirst(claim.getValue().stream().sorted().toList(), " and "))
                .toList();
        if (!twice.isEmpty()) {
            faults.add(Format.joinFirst(twice, "; ")
                    + "; give each process a rank of its own, and each group that opens at"
                    + " the same time a name of its own");
        }
        List<Integer> expected =
                first.members().isEmpty() ? IntStream.range(0, fewest).boxed().toList() : first.members();
        List<Integer> missing =
                expected.stream().filter(rank -> !claims.containsKey(rank)).toList();
        if (!missing.isEmpty()) {
            String absent = Format.ranks(missing) + (missing.size() == 1 ? " is" : " are") + " missing";
            faults.add(
                    full()
                            ? absent
                            : absent + " after " + Format.duration(Duration.ofMillis(first.timeoutMillis())) + hint
                                    + "; check that each started and can reach the coordinator, or raise"
                                    + " rendezvous.timeout");
        }
        fault = faults.isEmpty() ? "" : first.title() + " cannot form: " + String.join("; ", faults);
        decided = true;
    }
}
