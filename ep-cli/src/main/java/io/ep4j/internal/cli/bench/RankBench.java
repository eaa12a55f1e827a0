package io.ep4j.internal.cli.bench;

import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.ExpectedBatch;
import io.ep4j.internal.cli.reference.ExpectedBatch.Place;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.RandomInputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.List;
import java.util.Objects;
import java.util.Random;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/** One rank's tensors in a benchmark, the phases of its step, and the checks of a seeded sample of what they gave. */
final class RankBench {
    private static final int SAMPLE = 64;

    private final ExpertGroup group;
    private final DispatchOptions options;
    private final Tensor tokens;
    private final Routing routing;
    private final Tensor result;
    private final ExpectedBatch expected;
    private final StandInExperts experts;
    private final List<Place> sampledRows;
    private final int[] sampledTokens;
    private @Nullable Dispatched batch;
    private @Nullable BatchViews views;

    /** Allocates all that the rank needs. */
    RankBench(ExpertGroup group, RandomInputs inputs, DispatchOptions options) {
        this.group = group;
        this.options = options;
        Inputs.Part part = inputs.part(group.rank());
        tokens = part.tokens().upload(group);
        routing = new Routing(part.ids().upload(group), part.weights().upload(group));
        result = group.allocate(tokens.type(), tokens.shape());
        expected = new ExpectedBatch(
                inputs, group.rank(), options, group.ranks() * group.spec().maxTokens());
        List<Place> places = expected.places();
        experts = new StandInExperts(group, inputs, options.layout(), places);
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
    void spoil() {
        sampledRows.forEach(place -> spoil(views().rowOf(views().rows(), place.index())));
        spoil(result);
        group.synchronize();
    }

    private void spoil(Tensor tensor) {
        group.device()
                .fill(
                        tensor.address(),
                        (byte) -1,
                        tensor.elements() * tensor.type().bytes(),
                        group.stream());
    }

    /** Checks all of the latest dispatch's routing, and a sample of its rows. */
    void checkDispatch() {
        expected.checkRouting(views().downloadRoutes(group));
        sampledRows.forEach(place -> expected.checkRow(place, views().downloadRow(group, place.index())));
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
