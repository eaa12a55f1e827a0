package io.ep4j.internal.contract.harness;

import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.Experts;
import io.ep4j.internal.cli.reference.Inputs;

/** One rank's dispatch, experts that return their input, and combine, recorded once. */
public final class Recording {
    public final Step step;
    private final Runnable replay;
    private BatchViews views;

    Recording(Step step, Recordings owner) {
        this.step = step;
        step.experts = Experts.identity();
        replay = owner.record(step.group, step.lane, this::call);
    }

    private void call() {
        step.dispatch();
        views = new BatchViews(step.batch);
        Tensor rows = views.rows();
        Tensor outputs = views.outputs();
        int last = rows.dimensions() - 1;
        long bytes = rows.type().bytes();
        step.group
                .device()
                .copy(
                        outputs.address(),
                        outputs.stride(last - 1) * bytes,
                        rows.address(),
                        rows.stride(last - 1) * bytes,
                        rows.size(last) * bytes,
                        rows.elements() / rows.size(last),
                        step.lane.stream());
        step.combine();
    }

    public void replay(Inputs.Stored inputs) {
        step.load(inputs);
        replay.run();
    }

    /** Checks the latest replay against the step's inputs. */
    public void check() {
        step.checkDispatch(views);
        step.checkCombine();
    }

    public void replayAndCheck(Inputs.Stored inputs) {
        replay(inputs);
        check();
    }
}
