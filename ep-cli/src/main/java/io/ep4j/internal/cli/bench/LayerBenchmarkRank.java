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

/** One rank's tensors in a benchmark, the phases of its step, and the checks of a seeded sample of what they gave. */
final class LayerBenchmarkRank {
    private static final int SAMPLE = 64;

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

    /** Allocates all that the rank needs. */
    LayerBenchmarkRank(ExpertGroup group, RandomInputs inputs, DispatchOptions options) {
        this.group = group;
        this.options = options;
        Inputs.RankInputs rankInputs = inputs.part(group.rank());
        tokens = rankInputs.tokens().upload(group);
        routing =
                new Routing(rankInputs.ids().upload(group), rankInputs.weights().upload(group));
        result = group.allocate(tokens.type(), tokens.shape());
        expected = new ExpectedBatch(
                inputs, group.rank(), options, group.ranks() * group.spec().maxTokens());
        List<ExpectedRow> places = expected.rows();
        experts = new PrecomputedExperts(group, inputs, options.layout(), places);
        sampledRows = sample(places.size()).mapToObj(places::get).toList();
        sampledTokens = sample(inputs.tokens(group.rank())).toArray();
    }

    /** Returns the first, the last and some random indexes below a count. */
    private IntStream sample(int count) {
        return count <= SAMPLE
                ? IntStream.range(0, count)
                : IntStream.concat(IntStream.of(0, count - 1), new Random(group.rank()).ints(SAMPLE - 2, 0, count));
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
        try (Dispatched leased = Objects.requireNonNull(batch)) {
            group.combine(leased, result);
        }
    }

    /** Overwrites what the checks read, so that an earlier step's results cannot pass for a later one's. */
    void invalidateResults() {
        sampledRows.forEach(expectedRow -> invalidateResults(views().rowOf(views().rows(), expectedRow.index())));
        invalidateResults(result);
        group.synchronize();
    }

    private void invalidateResults(Tensor tensor) {
        group.device()
                .fill(
                        tensor.address(),
                        (byte) -1,
                        tensor.elements() * tensor.type().bytes(),
                        group.stream());
    }

    /** Checks all of the latest dispatch's routing, and a sample of its rows. */
    void checkDispatch() {
        expected.checkRouting(views().downloadRouting(group));
        sampledRows.forEach(
                expectedRow -> expected.checkRow(expectedRow, views().downloadRow(group, expectedRow.index())));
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
