package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.ExpectedBatch;
import io.ep4j.internal.cli.reference.ExpectedBatch.ExpectedRow;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.RandomInputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.List;
import java.util.Objects;
import java.util.Random;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * One rank's part of a {@link LayerBenchmark}: its tensors, its calls, and the checks of a seeded sample of its
 * results.
 */
final class LayerBenchmarkRank {
    private static final int SAMPLE_SIZE = 64;

    private final ExpertGroup group;
    private final DispatchOptions options;
    private final Tensor tokens;
    private final Routing routing;
    private final Tensor result;
    private final ExpectedBatch expected;
    private final PrecomputedExperts experts;
    private final List<ExpectedRow> sampledRows;
    private final int[] sampledTokens;
    private @Nullable Dispatched batch;
    private @Nullable BatchViews views;

    /** Allocates all the memory that the rank needs. */
    LayerBenchmarkRank(ExpertGroup group, RandomInputs inputs, DispatchOptions options) {
        this.group = group;
        this.options = options;
        Inputs.RankInputs part = inputs.part(group.rank());
        tokens = part.tokens().upload(group);
        routing = new Routing(part.ids().upload(group), part.weights().upload(group));
        result = group.allocate(tokens.type(), tokens.shape());
        expected = new ExpectedBatch(inputs, group, options);
        List<ExpectedRow> rows = expected.rows();
        experts = new PrecomputedExperts(group, inputs, options.layout(), rows);
        sampledRows = sample(rows.size()).mapToObj(rows::get).toList();
        sampledTokens = sample(inputs.tokens(group.rank())).toArray();
    }

    /** Returns a sample of the indexes below {@code count}: the first, the last and some random ones. */
    private IntStream sample(int count) {
        return count <= SAMPLE_SIZE
                ? IntStream.range(0, count)
                : IntStream.concat(
                        IntStream.of(0, count - 1), new Random(group.rank()).ints(SAMPLE_SIZE - 2, 0, count));
    }

    void dispatch() {
        batch = group.dispatch(tokens, routing, options);
        if (views == null) {
            views = new BatchViews(batch);
        }
    }

    void runExperts() {
        experts.run(views());
    }

    void combine() {
        try (Dispatched dispatched = Objects.requireNonNull(batch)) {
            group.combine(dispatched, result);
        }
    }

    /**
     * Overwrites everything that the checks read, so that an earlier step's results cannot pass the checks of a later
     * step.
     */
    void invalidateResults() {
        sampledRows.forEach(row -> invalidateResults(views().rowOf(views().rows(), row.index())));
        invalidateResults(result);
        group.synchronize();
    }

    private void invalidateResults(Tensor tensor) {
        long bytes = tensor.elements() * tensor.type().bytes();
        group.device().fill(tensor.address(), (byte) -1, bytes, group.stream());
    }

    /** Checks all of the latest dispatch's routing, and a sample of its rows. */
    void checkDispatch() {
        expected.checkRouting(views().downloadRouting(group));
        sampledRows.forEach(row -> expected.checkRow(row, views().downloadRow(group, row.index())));
    }

    /** Checks a sample of the latest combine's tokens. */
    void checkCombine() {
        for (int token : sampledTokens) {
            experts.sumOf(token).check(group.rank(), token, HostTensor.download(group, result.slice(token, token + 1)));
        }
    }

    private BatchViews views() {
        return Objects.requireNonNull(views, "nothing was dispatched yet");
    }
}
