package io.ep4j.internal.protocol;

import io.ep4j.BadCallException;
import io.ep4j.CombineOptions;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.GroupSpec;
import io.ep4j.Lane;
import io.ep4j.Layout;
import io.ep4j.Pending;
import io.ep4j.Protocol;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A lane: it keeps the order of calls, has their arguments judged, and hands them to a protocol's schedule. */
public final class ExpertLane extends Endpoint implements Lane {
    private final Geometry geometry;
    private final LaneMemory memory;
    private final Device device;
    private final Tuning tuning;
    private final ArgumentRules rules;
    private final Schedule throughput;
    private final @Nullable Schedule lowLatency;
    private final List<BatchShape> shapes = new ArrayList<>();
    private final long ownStream;

    /** A sound format for a refused call to take part with. */
    private final int fallbackSignature;

    private volatile long stream;
    private volatile boolean usedUnknownStreams;
    private @Nullable Batch batch;
    private @Nullable PendingCombine combining;

    /** Sets up a lane on memory that is still zero. It borrows the stream. */
    public ExpertLane(Geometry geometry, LaneMemory memory, Tuning tuning, Fate fate, long stream) {
        super(geometry, memory, tuning, fate, "lane " + memory.index());
        this.geometry = geometry;
        this.memory = memory;
        this.tuning = tuning;
        this.stream = stream;
        ownStream = stream;
        device = memory.device();
        rules = new ArgumentRules(geometry, memory);
        LaneSetup setup = new LaneSetup(geometry, memory);
        throughput = new ThroughputSchedule(setup.throughput(), geometry, memory, tuning);
        lowLatency = geometry.capacity.decodeTokens() == 0
                ? null
                : new LowLatencySchedule(setup.lowLatency(), geometry, memory, tuning);
        setup.finish(stream, tuning.hostTimeout());
        GroupSpec spec = geometry.capacity.spec();
        fallbackSignature = RowFormat.signature(
                DispatchOptions.defaults().withLayout(spec.layouts().iterator().next()),
                spec.rowTypes().iterator().next());
    }

    @Override
    public Dispatched dispatch(Tensor tokens, Routing routing, DispatchOptions options) {
        return sendDispatch(tokens, routing, options).receive();
    }

    @Override
    public Pending<Dispatched> sendDispatch(Tensor tokens, Routing routing, DispatchOptions options) {
        gate.enter();
        try {
            watch.throwIfFailed();
            requireIdle();
            if (batch != null && batch.stage != Batch.Stage.CLOSED) {
                throw misuse(
                        "the lane's last batch is still open; close it before the next dispatch, or use another lane");
            }
            Schedule schedule = scheduleFor(options);
            String complaint = rules.dispatch(tokens, routing, options, schedule == lowLatency);
            BatchShape shape = shape(
                    complaint == null
                            ? RowFormat.signature(options, ArgumentRules.rowType(tokens, options))
                            : fallbackSignature);
            Batch sent = new Batch(this, schedule, shape, complaint == null ? (int) tokens.size(0) : 0, ticket());
            Struct<StepField> step = begin(schedule, sent.ticket, shape.signature, sent.tokens, complaint);
            shape.writeTo(step);
            if (complaint == null) {
                CallArguments.tokens(step, tokens, routing);
            }
            schedule.on(stream).sendDispatch(sent.tokens);
            batch = sent;
            if (complaint != null) {
                receiveDispatch(sent);
                sent.close();
                throw refused(complaint);
            }
            return sent;
        } finally {
            gate.leave();
        }
    }

    void receiveDispatch(Batch sent) {
        gate.enter();
        try {
            if (sent.stage != Batch.Stage.SENT) {
                throw misuse("the dispatch has been received already");
            }
            // If it turns out refused, the caller never sees it to close it.
            sent.stage = Batch.Stage.CLOSED;
            sent.schedule.on(stream).receiveDispatch();
            end(sent.ticket);
            sent.stage = Batch.Stage.RECEIVED;
        } finally {
            gate.leave();
        }
    }

    @Override
    public void combine(Dispatched dispatched, Tensor result, CombineOptions options) {
        gate.enter();
        try {
            int ticket = startCombine(dispatched, result, options);
            finishCombine((Batch) dispatched, ticket);
        } finally {
            gate.leave();
        }
    }

    @Override
    public Pending<Tensor> sendCombine(Dispatched dispatched, Tensor result, CombineOptions options) {
        gate.enter();
        try {
            int ticket = startCombine(dispatched, result, options);
            PendingCombine pending = new PendingCombine((Batch) dispatched, result, ticket);
            combining = pending;
            return pending;
        } finally {
            gate.leave();
        }
    }

    /** Returns the call's ticket. */
    private int startCombine(Dispatched dispatched, Tensor result, CombineOptions options) {
        watch.throwIfFailed();
        requireIdle();
        Batch open = batch;
        if (open == null || open != dispatched || open.stage != Batch.Stage.RECEIVED) {
            throw misuse(
                    "combine needs this lane's open batch, and a batch combines once; this one is closed, combined or another lane's");
        }
        BatchShape shape = open.shape;
        Tensor outputs = options.outputs() != null ? options.outputs() : shape.outputs;
        String badResult = rules.result(result, open.tokens);
        String complaint = badResult != null ? badResult : rules.outputs(outputs, shape.outputs);
        boolean bundled = shape.format.layout() != Layout.TOKEN;
        boolean weighted = bundled && options.weighted();
        int ticket = ticket();
        Struct<StepField> step =
                begin(open.schedule, ticket, weighted ? 1 : 0, badResult == null ? open.tokens : 0, complaint);
        step.set(StepField.WEIGHTED, weighted);
        CallArguments.result(step, result);
        CallArguments.outputs(step, complaint == null ? outputs : shape.outputs);
        open.stage = Batch.Stage.COMBINING;
        if (complaint == null && !ArgumentRules.isSameMemory(outputs, shape.outputs)) {
            open.schedule.on(stream).stageOutputs();
        }
        open.schedule.on(stream).sendCombine(bundled);
        if (complaint != null) {
            finishCombine(open, ticket);
            throw refused(complaint);
        }
        return ticket;
    }

    private void finishCombine(Batch open, int ticket) {
        if (open.stage == Batch.Stage.COMBINING) {
            open.stage = Batch.Stage.COMBINED;
        }
        open.schedule.on(stream).receiveCombine();
        end(ticket);
    }

    int rowCount(Batch open) {
        gate.enter();
        try {
            requireUncaptured("rowCount()", open.ticket == 0);
            return watch.awaitRowCount(open.ticket);
        } finally {
            gate.leave();
        }
    }

    @Override
    public long stream() {
        return stream;
    }

    @Override
    public void useStream(long value) {
        usedUnknownStreams |= value != ownStream;
        stream = value;
    }

    @Override
    public void synchronize() {
        gate.enter();
        try {
            requireUncaptured("synchronize()", false);
            device.synchronize(stream, tuning.hostTimeout());
        } finally {
            gate.leave();
        }
    }

    @Override
    public void copy(Tensor from, Tensor to) {
        gate.enter();
        try {
            requireUncaptured("copy()", false);
            TensorCopy copy = new TensorCopy(from, to, memory.rank(), device);
            // First, so that the copy does not hold a copy engine while a kernel ahead of it waits for a peer.
            device.synchronize(stream, tuning.hostTimeout());
            copy.run(stream, tuning.hostTimeout());
        } finally {
            gate.leave();
        }
    }

    /** Waits until no kernel of this lane, or of its channels, can still be running. */
    public void drain() {
        if (usedUnknownStreams) {
            device.synchronizeAll();
        } else {
            device.synchronize(ownStream, tuning.hostTimeout());
        }
    }

    /** Returns whether calls are being recorded into a graph, which may then be launched on any stream. */
    boolean isCapturing() {
        boolean capturing = device.isCapturing(stream);
        usedUnknownStreams |= capturing;
        return capturing;
    }

    /** Throws, for a call that waits on the host, if the stream is being captured or its batch was. */
    public void requireUncaptured(String call, boolean captured) {
        if (captured || isCapturing()) {
            throw misuse(call + " waits on the host, so it cannot be captured in a graph; call it outside the capture,"
                    + " and inside read the counts from device memory");
        }
    }

    IllegalStateException misuse(String text) {
        return new IllegalStateException("rank " + memory.rank() + ": " + text);
    }

    private Schedule scheduleFor(DispatchOptions options) {
        boolean masked = options.layout() == Layout.MASKED
                && geometry.capacity.spec().layouts().contains(Layout.MASKED);
        boolean wanted = options.protocol() == Protocol.AUTO
                ? masked || geometry.decodeByDefault()
                : options.protocol() == Protocol.LOW_LATENCY;
        return wanted && lowLatency != null ? lowLatency : throughput;
    }

    private BatchShape shape(int signature) {
        for (int i = 0; i < shapes.size(); i++) {
            if (shapes.get(i).signature == signature) {
                return shapes.get(i);
            }
        }
        shapes.add(new BatchShape(signature, geometry, memory));
        return shapes.get(shapes.size() - 1);
    }

    private void requireIdle() {
        if (combining != null || (batch != null && batch.stage == Batch.Stage.SENT)) {
            throw misuse("the lane has a call that was sent but not received; receive it first");
        }
    }

    private int ticket() {
        return isCapturing() ? 0 : watch.nextTicket();
    }

    private static Struct<StepField> begin(
            Schedule schedule, int ticket, int signature, int tokens, @Nullable String complaint) {
        Struct<StepField> step = schedule.step.fields;
        step.set(StepField.TICKET, ticket);
        step.set(StepField.SIGNATURE, signature);
        step.set(StepField.TOKENS, tokens);
        schedule.step.refuse(complaint);
        return step;
    }

    /** Ends a call by throwing what the host knows by now. */
    private void end(int ticket) {
        watch.launched(ticket);
        if (!device.asynchronous() || tuning.lockstep() != null) {
            device.synchronize(stream, tuning.hostTimeout());
            watch.throwLatest();
        }
    }

    private BadCallException refused(String complaint) {
        return new BadCallException("rank " + memory.rank() + ": " + StepBlock.fitted(complaint));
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
            gate.enter();
            try {
                if (combining != this) {
                    throw misuse("the combine has been received already");
                }
                combining = null;
                finishCombine(open, ticket);
                return result;
            } finally {
                gate.leave();
            }
        }
    }
}
