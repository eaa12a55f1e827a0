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

/**
 * Collects the join requests for one group, and decides whether they form a valid group. The lock of the {@link
 * RendezvousServer} guards it.
 */
final class PendingGroup {
    /** Once ranks are known to disagree on the job's size, late ranks get this long to join and see the same error. */
    private static final Duration SIZE_MISMATCH_GRACE = Duration.ofSeconds(3);

    final AllGatherState allGathers;
    private final JoinRequest first;
    private final List<JoinRequest> requests = new ArrayList<>();
    private int minClaimedSize = Integer.MAX_VALUE;
    private int maxClaimedSize;
    private long deadline;
    private String error = "";

    PendingGroup(JoinRequest first, AtomicInteger unsentReplies) {
        this.first = first;
        allGathers = new AllGatherState(first.groupSize(), unsentReplies);
        deadline = System.nanoTime() + Duration.ofMillis(first.timeoutMillis()).toNanos();
    }

    void add(JoinRequest request) {
        requests.add(request);
        minClaimedSize = Math.min(minClaimedSize, request.groupSize());
        maxClaimedSize = Math.max(maxClaimedSize, request.groupSize());
        if (minClaimedSize < maxClaimedSize && size() >= minClaimedSize) {
            deadline = System.nanoTime() + Math.min(nanosLeft(), SIZE_MISMATCH_GRACE.toNanos());
        }
    }

    boolean isFull() {
        return size() >= maxClaimedSize;
    }

    int size() {
        return requests.size();
    }

    long nanosLeft() {
        return deadline - System.nanoTime();
    }

    /** Returns why the group cannot form, or an empty string if it has formed. Valid after {@link #validate}. */
    String error() {
        return error;
    }

    /**
     * Checks the requests that have arrived, and sets the {@link #error}.
     *
     * @param hints what else the server knows that could explain a missing rank
     */
    void validate(String hints) {
        List<String> problems = new ArrayList<>();
        Map<Integer, List<Integer>> ranksBySize = new TreeMap<>();
        Map<Integer, List<String>> processesByRank = new TreeMap<>();
        for (JoinRequest request : requests) {
            ranksBySize
                    .computeIfAbsent(request.ranks(), size -> new ArrayList<>())
                    .add(request.rank());
            processesByRank
                    .computeIfAbsent(request.rank(), rank -> new ArrayList<>())
                    .add(request.process());
        }
        if (ranksBySize.size() > 1) {
            String sizes = ranksBySize.entrySet().stream()
                    .map(size -> size.getKey() + " on " + Format.ranks(size.getValue()))
                    .collect(Collectors.joining(", "));
            problems.add("ranks disagree on the job's size: " + sizes + "; give all ranks the same value of ranks");
        }
        List<String> duplicates = processesByRank.entrySet().stream()
                .filter(claim -> claim.getValue().size() > 1)
                .map(claim -> describeDuplicate(claim.getKey(), claim.getValue()))
                .toList();
        if (!duplicates.isEmpty()) {
            problems.add(Format.joinFirst(duplicates, "; ") + "; give each process its own rank, and give different"
                    + " names to groups that open at the same time");
        }
        List<Integer> missing = (first.members().isEmpty()
                        ? IntStream.range(0, minClaimedSize).boxed()
                        : first.members().stream())
                .filter(rank -> !processesByRank.containsKey(rank))
                .toList();
        if (!missing.isEmpty()) {
            String timedOut = " after " + Format.duration(Duration.ofMillis(first.timeoutMillis())) + hints
                    + "; check that each rank has started and can reach the coordinator, or raise rendezvous.timeout";
            problems.add(Format.ranks(missing) + (missing.size() == 1 ? " is" : " are") + " missing"
                    + (isFull() ? "" : timedOut));
        }
        error = problems.isEmpty() ? "" : first.groupTitle() + " cannot form: " + String.join("; ", problems);
    }

    private static String describeDuplicate(int rank, List<String> processes) {
        String times = processes.size() == 2 ? "twice" : processes.size() + " times";
        return "rank " + rank + " is claimed " + times + ", by "
                + Format.joinFirst(processes.stream().sorted().toList(), " and ");
    }
}
