package io.ep4j.internal.dispatch;

import io.ep4j.CombineOptions;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.GroupSpec;
import io.ep4j.Lane;
import io.ep4j.Layout;
import io.ep4j.Pending;
import io.ep4j.Protocol;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.CallField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.monitor.Operation;
import io.ep4j.internal.runtime.CallQueue;
import io.ep4j.internal.runtime.QueueContext;
import io.ep4j.internal.runtime.QueueStream;
import io.ep4j.internal.runtime.RetainedArguments;
import io.ep4j.internal.runtime.Signatures;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * A lane. This class alone owns the lane's state: which call may come next, and which batch is open. It has {@link
 * ArgumentChecks} validate each call, {@link TensorArguments} write the kernel arguments, and a {@link Schedule} launch
 * the kernels.
 *
 * <p>A call with a bad argument still runs its kernels, which send the error to every rank in place of rows. A call
 * that is out of order sends nothing, and throws {@link IllegalStateException}.
 */
public final class ExpertLane extends CallQueue implements Lane {
    /** A lane goes through these states in order. It may skip the combine by closing its batch. */
    private enum State {
        /** No call is pending, and no batch can be combined. */
        IDLE,
        DISPATCH_SENT,
        DISPATCH_RECEIVED,
        COMBINE_SENT
    }

    private final GroupLayout groupLayout;
    private final ArgumentChecks checks;
    private final PlacementTable placementTable;
    private final Schedule throughput;
    private final @Nullable Schedule lowLatency;

    /** The tensors of each format that has been dispatched. A program uses few formats, so a list is searched. */
    private final List<BatchTensors> formats = new ArrayList<>();

    /** A format that the spec allows, for a dispatch whose own options may be invalid. */
    private final int fallbackSignature;

    private State state = State.IDLE;
    private @Nullable Batch latestBatch;

    /** Sets up a lane in memory that is still zero. */
    public ExpertLane(QueueContext queue, QueueStream stream) {
        super(queue, stream, "lane " + queue.index());
        groupLayout = queue.groupLayout();
        checks = new ArgumentChecks(queue);
        placementTable = new PlacementTable(queue, stream.own());
        LaneSetup setup = new LaneSetup(queue);
        throughput = new ThroughputSchedule(setup.throughputArgs(), queue, stream);
        lowLatency = groupLayout.capacity.decodeTokens() == 0
                ? null
                : new LowLatencySchedule(setup.lowLatencyArgs(), queue, stream);
        setup.upload(stream.own());
        GroupSpec spec = groupLayout.capacity.spec();
        fallbackSignature = Signatures.ofDispatch(
                DispatchOptions.defaults().withLayout(spec.layouts().iterator().next()),
                spec.rowTypes().iterator().next());
    }

    @Override
    public Dispatched dispatch(Tensor tokens, Routing routing, DispatchOptions options) {
        return dispatch(Operation.DISPATCH, tokens, routing, routing.handle(), options);
    }

    @Override
    public Dispatched dispatch(Tensor tokens, RoutingHandle handle, DispatchOptions options) {
        return dispatch(Operation.DISPATCH, tokens, null, Objects.requireNonNull(handle), options);
    }

    /**
     * Makes a whole dispatch, or its send half. With new routing, the handle saves that routing if there is one.
     * Without new routing, the handle supplies it.
     */
    private Batch dispatch(
            Operation operation,
            Tensor tokens,
            @Nullable Routing routing,
            @Nullable RoutingHandle handle,
            DispatchOptions options) {
        enter(operation);
        try {
            requireDispatchAllowed();
            SavedRouting saved = SavedRouting.ofRank(handle, groupLayout);
            retained.clear().add(tokens).add(tokens.scales()).add(saved == null ? null : saved.lifetime());
            if (routing != null) {
                retained.add(routing.ids()).add(routing.weights());
            }
            Schedule schedule = scheduleFor(options);
            String error = checks.dispatch(tokens, routing, handle, options, schedule == lowLatency);
            if (error != null) {
                retained.clear();
                if (routing != null && saved != null) {
                    saved.clear();
                }
                Batch empty = newBatch(schedule, fallbackSignature, 0, null, error);
                addDispatchSend(empty);
                addDispatchReceive(empty);
                empty.close();
                throw rejected(error);
            }

            int signature = Signatures.ofDispatch(options, ArgumentChecks.rowType(tokens, options));
            Batch batch = newBatch(schedule, signature, (int) tokens.size(0), saved, null);
            TensorArguments.dispatch(schedule.args.call, tokens, routing);
            if (routing != null && saved != null) {
                saved.fill(batch.tokens, options.layout(), schedule == lowLatency);
            }
            addDispatchSend(batch);
            if (operation == Operation.SEND_DISPATCH) {
                schedule.launch();
            } else {
                addDispatchReceive(batch);
            }
            return batch;
        } finally {
            leave();
        }
    }

    @Override
    public Pending<Dispatched> sendDispatch(Tensor tokens, Routing routing, DispatchOptions options) {
        return dispatch(Operation.SEND_DISPATCH, tokens, routing, routing.handle(), options);
    }

    @Override
    public Pending<Dispatched> sendDispatch(Tensor tokens, RoutingHandle handle, DispatchOptions options) {
        return dispatch(Operation.SEND_DISPATCH, tokens, null, Objects.requireNonNull(handle), options);
    }

    void receiveDispatch(Batch batch) {
        enter(Operation.RECEIVE_DISPATCH);
        try {
            requirePending(State.DISPATCH_SENT, batch, "dispatch");
            addDispatchReceive(batch);
        } finally {
            leave();
        }
    }

    private void addDispatchSend(Batch batch) {
        batch.schedule.sendDispatch();
        latestBatch = batch;
        state = State.DISPATCH_SENT;
    }

    private void addDispatchReceive(Batch batch) {
        // If the dispatch throws, the caller never gets the batch and so cannot close it. The lane must be free then.
        state = State.IDLE;
        latestBatch = null;
        batch.schedule.receiveDispatch();
        batch.schedule.launch();
        finishCall(batch.sequence);
        latestBatch = batch;
        state = State.DISPATCH_RECEIVED;
    }

    /** Starts the kernel arguments of a dispatch, and returns its batch. */
    private Batch newBatch(
            Schedule schedule, int signature, int tokens, @Nullable SavedRouting saved, @Nullable String error) {
        Batch batch = new Batch(this, schedule, tensorsFor(signature), tokens, nextSequence(), saved);
        schedule.args.beginCall(batch.sequence, signature, error).set(CallField.TOKENS, tokens);
        batch.tensors.writeTo(schedule.args.batch);
        groupLayout.routing.writeTo(
                schedule.args.batch, saved != null ? saved.address() : queue.scratch() + groupLayout.scratch.routingAt);
        record(batch);
        return batch;
    }

    private Schedule scheduleFor(DispatchOptions options) {
        boolean masked = options.layout() == Layout.MASKED
                && groupLayout.capacity.spec().layouts().contains(Layout.MASKED);
        boolean wantsLowLatency = options.protocol() == Protocol.AUTO
                ? masked || groupLayout.lowLatencyByDefault()
                : options.protocol() == Protocol.LOW_LATENCY;
        return wantsLowLatency && lowLatency != null ? lowLatency : throughput;
    }

    private BatchTensors tensorsFor(int signature) {
        // An iterator would be allocated on every dispatch.
        for (int i = 0; i < formats.size(); i++) {
            if (formats.get(i).signature == signature) {
                return formats.get(i);
            }
        }
        formats.add(new BatchTensors(signature, queue, lifetime));
        return formats.get(formats.size() - 1);
    }

    @Override
    public void combine(Dispatched dispatched, Tensor result, CombineOptions options) {
        enter(Operation.COMBINE);
        try {
            Batch batch = requireCombinable(dispatched);
            addCombineReceive(batch, addCombineSend(batch, result, options));
        } finally {
            leave();
        }
    }

    @Override
    public Pending<Tensor> sendCombine(Dispatched dispatched, Tensor result, CombineOptions options) {
        enter(Operation.SEND_COMBINE);
        try {
            Batch batch = requireCombinable(dispatched);
            int sequence = addCombineSend(batch, result, options);
            batch.schedule.launch();
            return () -> {
                receiveCombine(batch, sequence);
                return result;
            };
        } finally {
            leave();
        }
    }

    private void receiveCombine(Batch batch, int sequence) {
        enter(Operation.RECEIVE_COMBINE);
        try {
            requirePending(State.COMBINE_SENT, batch, "combine");
            addCombineReceive(batch, sequence);
        } finally {
            leave();
        }
    }

    /** Returns the combine's host sequence number. With a bad argument, this runs the whole combine and throws. */
    private int addCombineSend(Batch batch, Tensor result, CombineOptions options) {
        record(batch);
        SavedRouting saved = batch.savedRouting;
        retained.clear()
                .add(result)
                .add(options.outputs())
                .add(options.bias())
                .add(options.weightGradients())
                .add(saved == null ? null : saved.lifetime());
        if (saved != null && saved.isClosed()) {
            throw misuse("the batch's handle is closed; keep the handle open until the batch is combined");
        }
        Tensor windowOutputs = batch.tensors.outputs;
        Tensor outputs = Objects.requireNonNullElse(options.outputs(), windowOutputs);
        String resultError = checks.result(result, batch.tokens);
        String error = resultError != null ? resultError : checks.combineInputs(outputs, options, batch);

        boolean weighted = batch.layout() != Layout.TOKEN && options.weighted();
        boolean gradients = options.weightGradients() != null;
        int sequence = nextSequence();
        Struct<CallField> call =
                batch.schedule.args.beginCall(sequence, Signatures.ofCombine(weighted, gradients), error);
        call.set(CallField.WEIGHTED, weighted);
        call.set(CallField.PARTIAL_SUM_BYTES, groupLayout.capacity.partialSumBytes(gradients));
        // A rejected combine fills its result with NaN, unless the result is itself the bad argument.
        if (resultError == null) {
            TensorArguments.result(call, result, batch.tokens);
        }
        if (error == null) {
            TensorArguments.combineInputs(call, outputs, options);
            if (!ArgumentChecks.isSameMemory(outputs, windowOutputs)) {
                batch.schedule.copyOutputs();
            }
        }
        batch.schedule.sendCombine();
        state = State.COMBINE_SENT;
        if (error != null) {
            addCombineReceive(batch, sequence);
            throw rejected(error);
        }
        return sequence;
    }

    private void addCombineReceive(Batch batch, int sequence) {
        state = State.IDLE;
        batch.schedule.receiveCombine();
        batch.schedule.launch();
        finishCall(sequence);
    }

    int rowCount(Batch batch) {
        enter(Operation.ROW_COUNT);
        try {
            if (batch.sequence == 0 || stream.isCapturing()) {
                throw stream.cannotCapture("rowCount()");
            }
            return tracker.awaitRowCount(batch.sequence);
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
        guard.run(stream::synchronize);
    }

    @Override
    public void copy(Tensor from, Tensor to) {
        guard.run(() -> {
            // A pending call's arguments must stay retained, so the copy registers its own separately.
            new RetainedArguments(this).add(from).add(to);
            stream.copy(from, to);
        });
    }

    public QueueStream queueStream() {
        return stream;
    }

    public PlacementTable placementTable() {
        return placementTable;
    }

    void requireOpen() {
        guard.requireOpen();
    }

    /** Returns the exception for a call that is out of order, and so has sent nothing. */
    IllegalStateException misuse(String text) {
        return new IllegalStateException("rank " + rank + ": " + text);
    }

    private void requireDispatchAllowed() {
        requireNoPendingCall();
        if (groupLayout.capacity.spec().experts() == 0) {
            throw misuse("the group was opened without experts; set the spec's experts, topK, hidden and maxTokens");
        }
        if (latestBatch != null && !latestBatch.isClosed()) {
            throw misuse(
                    "the lane's last batch is still open; close that batch before the next dispatch, or use another lane");
        }
    }

    private Batch requireCombinable(Dispatched dispatched) {
        requireNoPendingCall();
        Batch batch = latestBatch;
        if (batch == null || batch != dispatched || batch.isClosed() || state != State.DISPATCH_RECEIVED) {
            throw misuse(
                    "combine got a batch that is closed, already combined or another lane's; pass this lane's open batch, and combine it once");
        }
        return batch;
    }

    private void requireNoPendingCall() {
        tracker.throwIfFailed();
        if (state == State.DISPATCH_SENT || state == State.COMBINE_SENT) {
            throw misuse("the lane has a call that was sent but not received; receive that call first");
        }
    }

    /** Checks that the send half of a batch's call is the last thing that happened on this lane. */
    private void requirePending(State sent, Batch batch, String call) {
        if (state != sent || batch != latestBatch) {
            throw misuse("the " + call + " has been received already");
        }
        if (retained.isAnyClosed()) {
            throw misuse("a handle or tensor of the call was closed after its send; keep them open until its receive");
        }
        record(batch);
    }

    private void record(Batch batch) {
        recorder.describe(batch.schedule == lowLatency ? "low-latency" : "throughput", batch.tokens, 0);
    }
}
