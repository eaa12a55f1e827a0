package io.ep4j.internal.fault;

import io.ep4j.Fault;
import java.util.List;

/**
 * Why a group ended, as it travels from rank to rank.
 *
 * @param reporter the rank that found it
 * @param reporterStalls the reporter's waits
 * @param others other ranks that were asked what they were doing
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

    /** What a rank was found doing, to follow "it". */
    public record Observation(int rank, String text) {}

    List<Integer> culpritRanks() {
        return culprits.stream().map(Observation::rank).toList();
    }
}
