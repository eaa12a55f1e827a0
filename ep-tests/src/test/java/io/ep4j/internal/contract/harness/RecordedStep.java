package io.ep4j.internal.contract.harness;

import io.ep4j.Tensor;
import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.ReferenceExperts;

/** One rank's dispatch, experts that return their input, and combine, recorded once. */
public final class RecordedStep {
    public final RankStep rankStep;
    private final Runnable replay;
    private BatchViews views;

    RecordedStep(RankStep rankStep, GraphRecorder owner) {
        this.rankStep = rankStep;
        rankStep.referenceExperts = ReferenceExperts.identity();
        replay = owner.record(rankStep.group, rankStep.lane, this::call);
    }

    private void call() {
        rankStep.dispatch();
        views = new BatchViews(rankStep.batch);
        Tensor rows = views.rows();
        Tensor outputs = views.outputs();
        int last = rows.dimensions() - 1;
        long bytes = rows.type().bytes();
        rankStep.group
                .device()
                .copy(
                        outputs.address(),
                        outputs.stride(last - 1) * bytes,
                        rows.address(),
                        rows.stride(last - 1) * bytes,
                        rows.size(last) * bytes,
                        rows.elements() / rows.size(last),
                        rankStep.lane.stream());
        rankStep.combine();
    }

    public void replay(Inputs.Stored inputs) {
        rankStep.load(inputs);
        replay.run();
    }

    /** Checks the latest replay against the step's inputs. */
    public void check() {
        rankStep.checkDispatch(views);
        rankStep.checkCombine();
    }

    public void replayAndCheck(Inputs.Stored inputs) {
        replay(inputs);
        check();
    }
}
