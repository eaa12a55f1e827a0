package io.ep4j.internal.contract;

import io.ep4j.BatchBuffers;
import io.ep4j.CountedDispatch;
import io.ep4j.DataType;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.ExpectedBatch;
import io.ep4j.internal.cli.reference.ExpectedBatch.ExpectedRow;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.TestGroup;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/**
 * One rank's dispatch and combine, made through any of the calls that deliver a batch. The experts' outputs are computed
 * beforehand from the inputs, not from the rows that arrive. The rows may therefore have any format, and nothing waits
 * on the host between dispatch and combine.
 */
final class DeliveryStep {
    private static final int EXPERT_ALIGNMENT = 4;

    /** The calls that a step makes. */
    enum Delivery {
        /** A borrowed batch, with whole calls. */
        BORROWED,
        /** A borrowed batch, with both calls split into halves. */
        SPLIT,
        /** A borrowed batch, which is closed and then combined from its handle. */
        BORROWED_HANDLE,
        /** An owned batch of a fixed size. */
        OWNED_FIXED,
        /** An owned batch that is counted first. */
        OWNED_COUNTED;

        boolean isOwned() {
            return this == OWNED_FIXED || this == OWNED_COUNTED;
        }
    }

    record Variant(Delivery delivery, DispatchOptions options) {
        /** Returns each delivery in each protocol and layout that serve it. */
        static List<Variant> all() {
            List<Variant> all = new ArrayList<>();
            for (Delivery delivery : Delivery.values()) {
                for (Layout layout : Layout.values()) {
                    DispatchOptions options = DispatchOptions.defaults()
                            .withLayout(layout)
                            .withExpertAlignment(layout == Layout.EXPERT ? EXPERT_ALIGNMENT : 1);
                    if (layout != Layout.MASKED) {
                        all.add(new Variant(delivery, options.withProtocol(Protocol.THROUGHPUT)));
                    }
                    if (!delivery.isOwned()) {
                        all.add(new Variant(delivery, options.withProtocol(Protocol.LOW_LATENCY)));
                    }
                }
            }
            return all;
        }

        static List<Variant> of(Delivery... deliveries) {
            return all().stream()
                    .filter(variant -> List.of(deliveries).contains(variant.delivery()))
                    .toList();
        }
    }

    /** Holds the arguments of the calls, and the borrowed batch. */
    final RankStep rankStep;

    final Delivery delivery;
    Routing routing;

    /** The received rows. For an owned batch a test may replace them before dispatch. */
    Tensor rows;

    /** The received scales, or null. For an owned batch whose rows have scales, a test sets them before dispatch. */
    Tensor scales;

    final Tensor outputs;
    private final Tensor handleMemory;
    private RoutingHandle handle;

    private DeliveryStep(RankStep rankStep, Delivery delivery) {
        this.rankStep = rankStep;
        this.delivery = delivery;
        ExpertGroup group = rankStep.group;
        Inputs.Stored inputs = rankStep.inputs;
        routing = new Routing(rankStep.ids, rankStep.weights);
        int localExperts = inputs.placement().count(group.rank());
        int maxRows = inputs.ranks() * inputs.maxTokens() * Math.min(inputs.topK(), localExperts)
                + localExperts * EXPERT_ALIGNMENT;
        outputs = rankStep.options.layout() == Layout.MASKED
                ? group.allocate(group.spec().outputType(), localExperts, maskedRows(), inputs.hidden())
                : group.allocate(group.spec().outputType(), maxRows, inputs.hidden());
        rows = delivery.isOwned() ? group.allocate(inputs.type(), maxRows, inputs.hidden()) : null;
        // A counted batch may have more than maxTokens tokens, and then needs a larger handle.
        long batches = 1 + inputs.maxTokens() / group.spec().maxTokens();
        handleMemory = group.allocate(DataType.UINT8, batches * group.handleBytes());
        loadOutputs();
    }

    /** Returns a spec builder that fits these inputs in every {@link Variant}. */
    static GroupSpec.Builder spec(Target target, Inputs.Stored inputs) {
        return TestGroup.spec(target, inputs).layouts(Layout.values()).maxDecodeTokens(inputs.maxTokens());
    }

    /** Puts each rank's inputs and outputs on its device, and then lets the test change the step. */
    static List<DeliveryStep> prepare(
            TestGroup testGroup, Inputs.Stored inputs, Variant variant, Consumer<DeliveryStep> change) {
        List<RankStep> rankSteps = testGroup.prepare(inputs, variant.options());
        return testGroup.map(rank -> {
            DeliveryStep step = new DeliveryStep(rankSteps.get(rank.rank()), variant.delivery());
            change.accept(step);
            return step;
        });
    }

    /** Runs each action on all ranks at once. The ranks wait for each other between actions. */
    @SafeVarargs
    static void run(TestGroup testGroup, List<DeliveryStep> steps, Consumer<DeliveryStep>... actions) {
        try {
            for (Consumer<DeliveryStep> action : actions) {
                testGroup.run(rank -> action.accept(steps.get(rank.rank())));
            }
            testGroup.run(ExpertGroup::check);
        } catch (RuntimeException | AssertionError e) {
            DeliveryStep step = steps.get(testGroup.firstLocalRank());
            throw new AssertionError(
                    e.getMessage() + "\n  " + step.delivery + " of " + step.rankStep.tokens + " with "
                            + step.rankStep.options,
                    e);
        }
    }

    int rank() {
        return rankStep.rank();
    }

    private int maskedRows() {
        return rankStep.group.ranks() * rankStep.group.spec().maxDecodeTokens();
    }

    ExpectedBatch expectedBatch() {
        return new ExpectedBatch(rankStep.inputs, rank(), rankStep.options, maskedRows());
    }

    /** Returns the experts' outputs for the step's inputs. Rows that hold no token are NaN. */
    HostTensor expectedOutputs() {
        HostTensor all = HostTensor.zeros(outputs.type(), outputs.shape());
        all.fill((byte) -1);
        for (ExpectedRow row : expectedBatch().rows()) {
            if (row.source() >= 0) {
                all.row(row.index()).setFloats(outputOf(row));
            }
        }
        return all;
    }

    private float[] outputOf(ExpectedRow row) {
        Inputs.Stored inputs = rankStep.inputs;
        float[] token = inputs.token(row.source(), row.token()).floats();
        if (rankStep.options.layout() != Layout.TOKEN) {
            return rankStep.referenceExperts.apply(inputs.placement().first(rank()) + row.expert(), token);
        }
        HostTensor ids = inputs.ids(row.source()).row(row.token());
        HostTensor weights = inputs.weights(row.source()).row(row.token());
        float[] sum = new float[token.length];
        for (int k = 0; k < inputs.topK(); k++) {
            if (inputs.placement().local(rank(), ids.getLong(k)) >= 0) {
                float[] output = rankStep.referenceExperts.apply((int) ids.getLong(k), token);
                float weight = weights.getFloat(k);
                for (int i = 0; i < sum.length; i++) {
                    sum[i] += weight * output[i];
                }
            }
        }
        return sum;
    }

    /** Copies the outputs for the step's current inputs to the device, and overwrites the result. */
    void loadOutputs() {
        rankStep.lane.copy(expectedOutputs().view(), outputs);
        rankStep.overwriteResult();
    }

    void dispatch() {
        Tensor tokens = rankStep.tokens;
        DispatchOptions options = rankStep.options;
        Tensor fixedHandleMemory = handleMemory.slice(0, rankStep.group.handleBytes());
        switch (delivery) {
            case BORROWED -> borrow(rankStep.lane.dispatch(tokens, routing, options));
            case SPLIT ->
                borrow(rankStep.lane.sendDispatch(tokens, routing, options).receive());
            case BORROWED_HANDLE -> {
                handle = rankStep.group.handleIn(fixedHandleMemory);
                borrow(rankStep.lane.dispatch(tokens, routing.keptIn(handle), options));
            }
            case OWNED_FIXED ->
                handle = rankStep.lane.dispatchInto(
                        tokens, routing, options, buffers().withHandleMemory(fixedHandleMemory));
            case OWNED_COUNTED -> {
                CountedDispatch counted = rankStep.lane.beginDispatch(tokens, routing, options);
                handle = counted.receive(buffers().withHandleMemory(handleMemory.slice(0, counted.handleBytes())));
            }
        }
    }

    /** Dispatches again, with the routing in the handle of the last {@link #dispatch}. */
    void replay() {
        if (delivery.isOwned()) {
            rankStep.lane.dispatchInto(rankStep.tokens, handle, rankStep.options, buffers());
        } else {
            borrow(rankStep.lane.dispatch(rankStep.tokens, handle, rankStep.options));
        }
    }

    private void borrow(Dispatched batch) {
        rankStep.batch = batch;
        rows = batch.rows();
    }

    private BatchBuffers buffers() {
        BatchBuffers buffers = BatchBuffers.of(rows);
        return scales == null ? buffers : buffers.withScales(scales);
    }

    /** Combines {@link #outputs} into the result, and closes the borrowed batch. */
    void combine() {
        if (handle != null) {
            if (rankStep.batch != null) {
                rankStep.batch.close();
            }
            rankStep.lane.combine(handle, outputs, rankStep.result, rankStep.combineOptions);
            return;
        }
        try (Dispatched batch = rankStep.batch) {
            long common = Math.min(outputs.size(0), batch.outputs().size(0));
            rankStep.enqueueCopy(outputs.slice(0, common), batch.outputs());
            if (delivery == Delivery.SPLIT) {
                rankStep.lane
                        .sendCombine(batch, rankStep.result, rankStep.combineOptions)
                        .receive();
            } else {
                rankStep.lane.combine(batch, rankStep.result, rankStep.combineOptions);
            }
        }
    }
}
