package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.Arrays;
import java.util.stream.IntStream;

/**
 * The least that a step must move, over all ranks: each token once and each received row once, without padding, scales
 * or routing.
 *
 * @param maxRows the rows of the rank that receives most
 */
record StepTraffic(long dispatchBytes, long combineBytes, long maxRows) {
    /** Counts the rows of inputs in which each token's ids are distinct experts. */
    static StepTraffic of(Inputs inputs, DispatchOptions options) {
        ContiguousPlacement contiguousPlacement = inputs.placement();
        int[] owners = IntStream.range(0, contiguousPlacement.experts())
                .map(contiguousPlacement::owner)
                .toArray();
        long[] rows = new long[inputs.ranks()];
        long[] lastToken = new long[inputs.ranks()];
        long tokens = 0;
        for (int rank = 0; rank < inputs.ranks(); rank++) {
            HostTensor ids = inputs.ids(rank);
            for (int slot = 0; slot < ids.elements(); slot++) {
                if (slot % inputs.topK() == 0) {
                    tokens++;
                }
                int owner = owners[(int) ids.getLong(slot)];
                if (options.layout() != Layout.TOKEN || lastToken[owner] != tokens) {
                    rows[owner]++;
                }
                lastToken[owner] = tokens;
            }
        }
        long allRows = Arrays.stream(rows).sum();
        long tokenBytes = (long) inputs.hidden() * inputs.type().bytes();
        long rowBytes = options.castToFp8() ? inputs.hidden() : tokenBytes;
        return new StepTraffic(
                tokens * tokenBytes + allRows * rowBytes,
                (tokens + allRows) * tokenBytes,
                Arrays.stream(rows).max().orElseThrow());
    }
}
