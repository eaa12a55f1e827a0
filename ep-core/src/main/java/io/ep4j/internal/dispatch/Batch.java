package io.ep4j.internal.dispatch;

import io.ep4j.Dispatched;
import io.ep4j.Layout;
import io.ep4j.Pending;
import io.ep4j.Tensor;
import org.jspecify.annotations.Nullable;

/** One dispatch, from its send half to its close. It is all that a step allocates. */
final class Batch implements Dispatched, Pending<Dispatched> {
    enum Stage {
        SENT,
        RECEIVED,
        COMBINING,
        COMBINED,
        CLOSED
    }

    final ExpertLane lane;
    final Schedule schedule;
    final BatchTensors shape;
    final int tokens;

    /** The dispatch's ticket, or 0 if it was captured. */
    final int ticket;

    /** The handle that holds its routing, if one does. */
    final @Nullable SavedRouting kept;

    volatile Stage stage = Stage.SENT;

    Batch(ExpertLane lane, Schedule schedule, BatchTensors shape, int tokens, int ticket, @Nullable SavedRouting kept) {
        this.kept = kept;
        this.lane = lane;
        this.schedule = schedule;
        this.shape = shape;
        this.tokens = tokens;
        this.ticket = ticket;
    }

    @Override
    public Dispatched receive() {
        lane.receiveDispatch(this);
        return this;
    }

    @Override
    public Layout layout() {
        return shape.format.layout();
    }

    @Override
    public Tensor rows() {
        return lend(shape.rows, "rows");
    }

    @Override
    public Tensor scales() {
        return lend(shape.scales, "scales");
    }

    @Override
    public Tensor outputs() {
        return lend(shape.outputs, "outputs");
    }

    @Override
    public Tensor sourceRanks() {
        return lend(shape.sourceRanks, "sourceRanks");
    }

    @Override
    public Tensor sourceTokens() {
        return lend(shape.sourceTokens, "sourceTokens");
    }

    @Override
    public Tensor expertIds() {
        return lend(shape.expertIds, "expertIds");
    }

    @Override
    public Tensor weights() {
        return lend(shape.weights, "weights");
    }

    @Override
    public Tensor weightGradients() {
        return lend(shape.weightGradients, "weightGradients");
    }

    @Override
    public Tensor expertCounts() {
        return lend(shape.expertCounts, "expertCounts");
    }

    @Override
    public Tensor expertEnds() {
        return lend(shape.expertEnds, "expertEnds");
    }

    @Override
    public Tensor deviceRowCount() {
        return lend(shape.rowCount, "deviceRowCount");
    }

    @Override
    public int rowCount() {
        requireLeased();
        return lane.rowCount(this);
    }

    @Override
    public void close() {
        stage = Stage.CLOSED;
    }

    private Tensor lend(@Nullable Tensor tensor, String name) {
        requireLeased();
        if (tensor == null) {
            throw lane.misuse("a batch of " + shape.format + " has no " + name + "()");
        }
        return tensor;
    }

    private void requireLeased() {
        lane.guard.requireOpen();
        if (stage == Stage.CLOSED) {
            throw lane.misuse("the batch is closed; use it before closing it");
        }
    }
}
