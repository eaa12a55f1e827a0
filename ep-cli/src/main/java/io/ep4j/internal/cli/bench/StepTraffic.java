package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
import io.ep4j.Layout;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.Arrays;
import java.util.stream.IntStream;

/**
 * The fewest bytes that a step must move, summed over all ranks. It counts each token once and each received row once,
 * and leaves out padding, scales and routing.
 *
 * @param maxRows the number of rows on the rank that receives the most
 */
record StepTraffic(long dispatchBytes, long combineBytes, long maxRows) {
    /** Computes the traffic of inputs in which no token chooses the same expert twice. */
    static StepTraffic of(Inputs inputs, DispatchOptions options) {
        ContiguousPlacement placement = inputs.placement();
        int[] owners =
                IntStream.range(0, placement.experts()).map(placement::owner).toArray();
        long[] rows = new long[inputs.ranks()];
        long[] lastToken = new long[inputs.ranks()];
        long tokens = 0;
        for (int rank = 0; rank < inputs.ranks(); rank++) {
            HostTensor ids = inputs.ids(rank);
            for (int choice = 0; choice < ids.elements(); choice++) {
                if (choice % inputs.topK() == 0) {
                    tokens++;
                }
                int owner = owners[(int) ids.getLong(choice)];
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
