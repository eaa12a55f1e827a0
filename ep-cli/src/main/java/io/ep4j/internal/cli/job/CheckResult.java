package io.ep4j.internal.cli.job;

import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.reference.MismatchException;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/**
 * The mismatches that the ranks found when they compared their results with the reference. A rank that threw its
 * mismatch at once would leave its peers waiting, so the mismatches are gathered in rank 0's process, which throws the
 * first.
 */
public record CheckResult(List<String> mismatches) {
    /** Runs a check on every rank. Every process must call it. */
    public static CheckResult of(JobRanks job, Consumer<ExpertGroup> check) {
        List<Map<String, HostTensor>> findings = job.gather(rank -> {
            try {
                check.accept(rank);
                return Map.of();
            } catch (MismatchException e) {
                return Map.of("mismatch", HostTensor.ofText(String.valueOf(e.getMessage())));
            }
        });
        return new CheckResult(findings.stream()
                .flatMap(found -> found.values().stream())
                .map(HostTensor::text)
                .toList());
    }

    public void requireNoMismatch() {
        if (!mismatches.isEmpty()) {
            throw new MismatchException(
                    "wrong results on " + mismatches.size() + " of the ranks, first on " + mismatches.get(0)
                            + "; run 'ep doctor', and if it finds no problem, report this command as a bug");
        }
    }
}
