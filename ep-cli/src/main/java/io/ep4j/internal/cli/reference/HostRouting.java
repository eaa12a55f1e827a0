package io.ep4j.internal.cli.reference;

import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * A copy in host memory of everything in a batch except its rows and scales. The tensors cover the whole capacity.
 *
 * @param expertIds null in layout {@code MASKED}
 * @param expertEnds null except in layout {@code EXPERT}
 */
public record HostRouting(
        int rowCount,
        HostTensor sourceRanks,
        HostTensor sourceTokens,
        @Nullable HostTensor expertIds,
        HostTensor weights,
        HostTensor expertCounts,
        @Nullable HostTensor expertEnds) {

    public HostTensor requireExpertIds() {
        return Objects.requireNonNull(expertIds, "layout MASKED has no expert ids");
    }
}
