package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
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
import java.util.Random;
import java.util.stream.IntStream;

/**
 * One rank's part of a {@link LayerBenchmark}: its tensors, its calls, and the checks of a seeded sample of its
 * results.
 */
final class LayerBenchmarkRank {
    private static final int SAMPLE_SIZE = 64;

    private final ExpertGroup group;
    private final LayerCalls calls;
    private final Tensor result;
    private final ExpectedBatch expected;
    private final PrecomputedExperts experts;
    private final List<ExpectedRow> sampledRows;
    private final int[] sampledTokens;

    /** Allocates all the memory that the rank needs. */
    LayerBenchmarkRank(ExpertGroup group, RandomInputs inputs, DispatchOptions options, boolean owned) {
        this.group = group;
        Inputs.RankInputs part = inputs.part(group.rank());
        Tensor tokens = part.tokens().upload(group);
        Routing routing = new Routing(part.ids().upload(group), part.weights().upload(group));
        result = group.allocate(tokens.type(), tokens.shape());
        expected = new ExpectedBatch(inputs, group, options);
        List<ExpectedRow> rows = expected.rows();
        experts = new PrecomputedExperts(group, inputs, options.layout(), rows);
        LayerArguments arguments = new LayerArguments(tokens, routing, options, result);
        calls = owned
                ? new OwnedCalls(group, arguments, experts.outputs())
                : new BorrowedCalls(group, arguments, experts);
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

    LayerCalls calls() {
        return calls;
    }

    /**
     * Overwrites everything that the checks read, so that an earlier step's results cannot pass the checks of a later
     * step.
     */
    void invalidateResults() {
        BatchViews views = calls.views();
        calls.overwritableRouting().forEach(this::invalidateResults);
        sampledRows.forEach(row -> invalidateResults(views.rowOf(views.rows(), row.index())));
        invalidateResults(result);
        group.synchronize();
    }

    private void invalidateResults(Tensor tensor) {
        long bytes = tensor.elements() * tensor.type().bytes();
        if (bytes > 0) {
            group.device().fill(tensor.address(), (byte) -1, bytes, group.stream());
        }
    }

    /** Checks all of the latest dispatch's routing, and a sample of its rows. */
    void checkDispatch() {
        BatchViews views = calls.views();
        expected.checkRouting(views.downloadRouting(group));
        sampledRows.forEach(row -> expected.checkRow(row, views.downloadRow(group, row.index())));
    }

    /** Checks a sample of the latest combine's tokens. */
    void checkCombine() {
        for (int token : sampledTokens) {
            experts.sumOf(token).check(group.rank(), token, HostTensor.download(group, result.slice(token, token + 1)));
        }
    }
}
