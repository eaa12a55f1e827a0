package io.ep4j.internal.fault;

import io.ep4j.Fault;
import java.util.List;

/**
 * Why a group ended, in the form in which it travels from rank to rank.
 *
 * @param reporter the rank that found the fault
 * @param others the other ranks that the reporter asked what they were doing
 */
public record FaultReport(
        Fault.Kind kind,
        int reporter,
        List<Stall> reporterStalls,
        List<Observation> culprits,
        List<Observation> others) {
    public FaultReport {
        reporterStalls = List.copyOf(reporterStalls);
        culprits = List.copyOf(culprits);
        others = List.copyOf(others);
    }

    /** What a rank was found doing. The text is a predicate, to follow "rank 3". */
    public record Observation(int rank, String text) {}

    public List<Integer> culpritRanks() {
        return culprits.stream().map(Observation::rank).toList();
    }
}
