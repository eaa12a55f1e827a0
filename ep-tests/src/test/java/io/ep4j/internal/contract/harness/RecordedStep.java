package io.ep4j.internal.contract.harness;

import io.ep4j.internal.cli.reference.BatchViews;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.reference.ReferenceExperts;

/** One rank's step, captured once for replay: a dispatch, experts that return their input, and a combine. */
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
        rankStep.enqueueCopy(views.rows(), views.outputs());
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
