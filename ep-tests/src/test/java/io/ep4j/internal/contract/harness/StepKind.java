package io.ep4j.internal.contract.harness;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.topology.DataPath;
import java.util.List;

/** A way to receive a batch and to combine it. */
public final class StepKind<S extends RankStep> {
    /** A borrowed batch, which is combined while it is open. */
    public static final StepKind<RankStep> BORROWED = new StepKind<>("borrowed", RankStep::new);

    /** A borrowed batch, which is closed and then combined from its handle. */
    public static final StepKind<HandleStep> KEPT = new StepKind<>("kept in a handle", (group, inputs, options) -> {
        HandleStep step = new HandleStep(group, inputs, options);
        step.keepIn = group.newHandle();
        return step;
    });

    /** An owned batch whose rows the host counts first. */
    public static final StepKind<OwnedStep> COUNTED =
            new StepKind<>("owned, counted", (group, inputs, options) -> new OwnedStep(group, inputs, options, true));

    /** An owned batch in tensors of a fixed size. */
    public static final StepKind<OwnedStep> FIXED_SIZE = new StepKind<>(
            "owned, of a fixed size", (group, inputs, options) -> new OwnedStep(group, inputs, options, false));

    private final String name;
    private final Factory<S> factory;

    private interface Factory<S> {
        S create(ExpertGroup group, Inputs.Stored inputs, DispatchOptions options);
    }

    private StepKind(String name, Factory<S> factory) {
        this.name = name;
        this.factory = factory;
    }

    /** Returns the kinds to test on a target. Owned batches always take the throughput protocol, so the low-latency
     * targets leave them out. */
    public static List<StepKind<?>> all(Target target) {
        return target.path() == DataPath.LOW_LATENCY
                ? List.of(BORROWED, KEPT)
                : List.of(BORROWED, KEPT, COUNTED, FIXED_SIZE);
    }

    /** Returns those of {@link #all} that combine from a handle. */
    public static List<StepKind<? extends HandleStep>> withHandles(Target target) {
        return target.path() == DataPath.LOW_LATENCY ? List.of(KEPT) : List.of(KEPT, COUNTED, FIXED_SIZE);
    }

    S prepare(ExpertGroup group, Inputs.Stored inputs, DispatchOptions options) {
        return factory.create(group, inputs, options);
    }

    @Override
    public String toString() {
        return name;
    }
}
