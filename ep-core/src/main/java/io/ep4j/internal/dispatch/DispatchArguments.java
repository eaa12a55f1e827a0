package io.ep4j.internal.dispatch;

import io.ep4j.BadCallException;
import io.ep4j.DispatchOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.Protocol;
import io.ep4j.Routing;
import io.ep4j.RoutingHandle;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.GroupLayout;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.internal.runtime.QueueStream;
import io.ep4j.internal.runtime.RowFormat;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A lane's dispatches: it picks each one's protocol, has its arguments judged, and opens its batch. */
final class DispatchArguments {
    private final ExpertLane lane;
    private final GroupLayout groupLayout;
    private final QueueMemory memory;
    private final ArgumentChecks rules;
    private final Schedule throughput;
    private final @Nullable Schedule lowLatency;
    private final List<BatchTensors> shapes = new ArrayList<>();

    /** A sound format for a refused call to take part with. */
    private final int fallbackSignature;

    /** Sets up the schedules, and their tables in memory that is still zero. */
    DispatchArguments(
            ExpertLane lane,
            GroupLayout groupLayout,
            QueueMemory memory,
            ArgumentChecks rules,
            LaunchConfig launch,
            QueueStream stream) {
        this.lane = lane;
        this.groupLayout = groupLayout;
        this.memory = memory;
        this.rules = rules;
        LaneSetup setup = new LaneSetup(groupLayout, memory);
        throughput = new ThroughputSchedule(setup.throughput(), groupLayout, memory, launch, stream);
        lowLatency = groupLayout.capacity.decodeTokens() == 0
                ? null
                : new LowLatencySchedule(setup.lowLatency(), groupLayout, memory, launch, stream);
        setup.finish(stream.own(), launch.hostTimeout());
        GroupSpec spec = groupLayout.capacity.spec();
        fallbackSignature = RowFormat.signature(
                DispatchOptions.defaults().withLayout(spec.layouts().iterator().next()),
                spec.rowTypes().iterator().next());
    }

    /** Starts a dispatch: with new routing, which the handle keeps if there is one, or else with the handle's. */
    Batch start(Tensor tokens, @Nullable Routing routing, @Nullable RoutingHandle handle, DispatchOptions options) {
        lane.retained.renew().add(tokens).add(tokens.scales());
        if (routing != null) {
            lane.retained.add(routing.ids()).add(routing.weights());
        }
        if (handle instanceof SavedRouting given) {
            lane.retained.add(given.lease());
        }
        Schedule schedule = scheduleFor(options);
        boolean fast = schedule == lowLatency;
        String complaint = handle == null ? null : SavedRouting.complaint(handle, groupLayout);
        SavedRouting kept = complaint == null ? (SavedRouting) handle : null;
        complaint = complaint != null ? complaint : rules.tokens(tokens, options, fast);
        if (routing != null) {
            complaint = complaint != null ? complaint : rules.routing(routing, tokens.size(0));
        } else if (complaint == null && kept != null) {
            complaint = kept.complaintOfReuse(tokens.size(0), options.layout(), fast);
        }
        if (complaint != null) {
            lane.retained.renew();
            if (routing != null && kept != null) {
                kept.clear();
            }
            throw takePartWith(complaint, schedule);
        }

        Batch sent = open(
                schedule,
                RowFormat.signature(options, ArgumentChecks.rowType(tokens, options)),
                (int) tokens.size(0),
                kept,
                null);
        Struct<StepField> step = schedule.step.fields;
        TensorArguments.tokens(step, tokens);
        step.set(StepField.REUSES_ROUTING, routing == null);
        if (routing != null) {
            TensorArguments.routing(step, routing);
        }
        if (routing != null && kept != null) {
            kept.fill(sent.tokens, options.layout(), fast);
        }
        schedule.sendDispatch();
        return sent;
    }

    void finish(Batch sent) {
        // If it turns out refused, the caller never sees it to close it.
        sent.stage = Batch.Stage.CLOSED;
        sent.schedule.receiveDispatch();
        sent.schedule.launch();
        lane.end(sent.ticket);
        sent.stage = Batch.Stage.RECEIVED;
    }

    /** Makes a whole dispatch that carries a complaint in place of rows, and returns the error to throw. */
    private BadCallException takePartWith(String complaint, Schedule schedule) {
        Batch empty = open(schedule, fallbackSignature, 0, null, complaint);
        schedule.step.fields.set(StepField.REUSES_ROUTING, false);
        schedule.sendDispatch();
        finish(empty);
        empty.close();
        return lane.refused(complaint);
    }

    private Batch open(
            Schedule schedule, int signature, int tokens, @Nullable SavedRouting kept, @Nullable String complaint) {
        Batch opened = new Batch(lane, schedule, shape(signature), tokens, lane.ticket(), kept);
        Struct<StepField> step = schedule.begin(opened.ticket, signature, tokens, complaint);
        opened.shape.writeTo(step);
        groupLayout.routing.writeTo(
                step, kept != null ? kept.address() : memory.scratch() + groupLayout.scratch.routingAt);
        lane.describe(opened);
        return opened;
    }

    private Schedule scheduleFor(DispatchOptions options) {
        boolean masked = options.layout() == Layout.MASKED
                && groupLayout.capacity.spec().layouts().contains(Layout.MASKED);
        boolean wanted = options.protocol() == Protocol.AUTO
                ? masked || groupLayout.lowLatencyByDefault()
                : options.protocol() == Protocol.LOW_LATENCY;
        return wanted && lowLatency != null ? lowLatency : throughput;
    }

    private BatchTensors shape(int signature) {
        for (int i = 0; i < shapes.size(); i++) {
            if (shapes.get(i).signature == signature) {
                return shapes.get(i);
            }
        }
        shapes.add(new BatchTensors(signature, groupLayout, memory, lane.lifetime));
        return shapes.get(shapes.size() - 1);
    }
}
