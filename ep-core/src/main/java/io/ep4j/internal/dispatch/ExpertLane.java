package io.ep4j.internal.dispatch;

import io.ep4j.CombineOptions;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.Lane;
import io.ep4j.Pending;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.monitor.Operation;
import io.ep4j.internal.runtime.CallQueue;
import io.ep4j.internal.runtime.FailureState;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.internal.runtime.QueueStream;
import io.ep4j.internal.runtime.RetainedArguments;
import io.ep4j.spi.Network;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** A lane: it admits calls, keeps their order, and hands them to {@link DispatchArguments} and {@link CombineArguments}. */
public final class ExpertLane extends CallQueue implements Lane {
    private final int rank;
    private final boolean hasExperts;
    private final PlacementTable experts;
    private final DispatchArguments dispatches;
    private final CombineArguments combines;

    private @Nullable Batch batch;
    private @Nullable PendingCombine combining;

    /** Sets up a lane on memory that is still zero. */
    public ExpertLane(
            GroupLayout groupLayout,
            QueueMemory memory,
            LaunchConfig launch,
            FailureState failure,
            QueueStream stream) {
        super(groupLayout, memory, launch, failure, stream, "lane " + memory.index());
        rank = memory.rank();
        hasExperts = groupLayout.capacity.spec().experts() > 0;
        experts = new PlacementTable(groupLayout, memory, stream.own(), launch.hostTimeout());
        ArgumentChecks rules = new ArgumentChecks(groupLayout, memory);
        dispatches = new DispatchArguments(this, groupLayout, memory, rules, launch, stream);
        combines = new CombineArguments(this, groupLayout.capacity, rules);
        groupLayout.window.allocator.guardRedZones(memory.device(), memory.window());
        groupLayout.scratch.allocator.guardRedZones(memory.device(), memory.scratch());
        groupLayout.routing.allocator.guardRedZones(memory.device(), memory.scratch() + groupLayout.scratch.routingAt);
        Network network = memory.network();
        if (network != null) {
            groupLayout.staging.allocator.guardRedZones(
                    memory.device(), network.staging().address() + groupLayout.stagingOffset(memory.index()));
        }
    }

    @Override
    public Dispatched dispatch(Tensor tokens, Routing routing, DispatchOptions options) {
        return whole(tokens, routing, routing.handle(), options);
    }

    @Override
    public Dispatched dispatch(Tensor tokens, RoutingHandle handle, DispatchOptions options) {
        return whole(tokens, null, Objects.requireNonNull(handle), options);
    }

    @Override
    public Pending<Dispatched> sendDispatch(Tensor tokens, Routing routing, DispatchOptions options) {
        return send(tokens, routing, routing.handle(), options);
    }

    @Override
    public Pending<Dispatched> sendDispatch(Tensor tokens, RoutingHandle handle, DispatchOptions options) {
        return send(tokens, null, Objects.requireNonNull(handle), options);
    }

    private Dispatched whole(
            Tensor tokens, @Nullable Routing routing, @Nullable RoutingHandle handle, DispatchOptions options) {
        enter(Operation.DISPATCH);
        try {
            Batch sent = startDispatch(tokens, routing, handle, options);
            dispatches.finish(sent);
            return sent;
        } finally {
            leave();
        }
    }

    private Batch send(
            Tensor tokens, @Nullable Routing routing, @Nullable RoutingHandle handle, DispatchOptions options) {
        enter(Operation.SEND_DISPATCH);
        try {
            Batch sent = startDispatch(tokens, routing, handle, options);
            sent.schedule.launch();
            return sent;
        } finally {
            leave();
        }
    }

    private Batch startDispatch(
            Tensor tokens, @Nullable Routing routing, @Nullable RoutingHandle handle, DispatchOptions options) {
        requireIdle();
        if (!hasExperts) {
            throw misuse("the group was opened without experts; set the spec's experts, topK, hidden and maxTokens");
        }
        if (batch != null && batch.stage != Batch.Stage.CLOSED) {
            throw misuse("the lane's last batch is still open; close it before the next dispatch, or use another lane");
        }
        Batch sent = dispatches.start(tokens, routing, handle, options);
        batch = sent;
        return sent;
    }

    void receiveDispatch(Batch sent) {
        enter(Operation.RECEIVE_DISPATCH);
        try {
            if (sent.stage != Batch.Stage.SENT) {
                throw misuse("the dispatch has been received already");
            }
            requireLoans();
            describe(sent);
            dispatches.finish(sent);
        } finally {
            leave();
        }
    }

    @Override
    public void combine(Dispatched dispatched, Tensor result, CombineOptions options) {
        enter(Operation.COMBINE);
        try {
            Batch open = combinable(dispatched);
            combines.finish(open, combines.start(open, result, options));
        } finally {
            leave();
        }
    }

    @Override
    public Pending<Tensor> sendCombine(Dispatched dispatched, Tensor result, CombineOptions options) {
        enter(Operation.SEND_COMBINE);
        try {
            Batch open = combinable(dispatched);
            int ticket = combines.start(open, result, options);
            open.schedule.launch();
            PendingCombine pending = new PendingCombine(open, result, ticket);
            combining = pending;
            return pending;
        } finally {
            leave();
        }
    }

    private Batch combinable(Dispatched dispatched) {
        requireIdle();
        Batch open = batch;
        if (open == null || open != dispatched || open.stage != Batch.Stage.RECEIVED) {
            throw misuse(
                    "combine needs this lane's open batch, and a batch combines once; this one is closed, combined or another lane's");
        }
        return open;
    }

    int rowCount(Batch open) {
        enter(Operation.ROW_COUNT);
        try {
            if (open.ticket == 0 || stream.isCapturing()) {
                throw stream.cannotCapture("rowCount()");
            }
            return tracker.awaitRowCount(open.ticket);
        } finally {
            leave();
        }
    }

    @Override
    public long stream() {
        guard.requireOpen();
        return stream.current();
    }

    @Override
    public void useStream(long value) {
        guard.requireOpen();
        stream.use(value);
    }

    @Override
    public void synchronize() {
        guard.during(stream::synchronize);
    }

    @Override
    public void copy(Tensor from, Tensor to) {
        guard.during(() -> {
            new RetainedArguments(this).add(from).add(to);
            stream.copy(from, to);
        });
    }

    public QueueStream streams() {
        return stream;
    }

    public PlacementTable experts() {
        return experts;
    }

    IllegalStateException misuse(String text) {
        return new IllegalStateException("rank " + rank + ": " + text);
    }

    void describe(Batch open) {
        recorder.describe(open.schedule instanceof LowLatencySchedule ? "low-latency" : "throughput", open.tokens, 0);
    }

    private void requireLoans() {
        if (retained.isAnyRevoked()) {
            throw misuse("a handle or tensor of the call was closed after its send; keep them open until its receive");
        }
    }

    private void requireIdle() {
        tracker.throwIfFailed();
        if (combining != null || (batch != null && batch.stage == Batch.Stage.SENT)) {
            throw misuse("the lane has a call that was sent but not received; receive it first");
        }
    }

    private final class PendingCombine implements Pending<Tensor> {
        private final Batch open;
        private final Tensor result;
        private final int ticket;

        PendingCombine(Batch open, Tensor result, int ticket) {
            this.open = open;
            this.result = result;
            this.ticket = ticket;
        }

        @Override
        public Tensor receive() {
            enter(Operation.RECEIVE_COMBINE);
            try {
                if (combining != this) {
                    throw misuse("the combine has been received already");
                }
                requireLoans();
                describe(open);
                combining = null;
                combines.finish(open, ticket);
                return result;
            } finally {
                leave();
            }
        }
    }
}
