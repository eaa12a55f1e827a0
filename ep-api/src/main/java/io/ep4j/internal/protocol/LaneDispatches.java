package io.ep4j.internal.protocol;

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
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** A lane's dispatches: it picks each one's protocol, has its arguments judged, and opens its batch. */
final class LaneDispatches {
    private final ExpertLane lane;
    private final Geometry geometry;
    private final LaneMemory memory;
    private final ArgumentRules rules;
    private final Schedule throughput;
    private final @Nullable Schedule lowLatency;
    private final List<BatchShape> shapes = new ArrayList<>();

    /** A sound format for a refused call to take part with. */
    private final int fallbackSignature;

    /** Sets up the schedules, and their tables in memory that is still zero. */
    LaneDispatches(
            ExpertLane lane,
            Geometry geometry,
            LaneMemory memory,
            ArgumentRules rules,
            Tuning tuning,
            LaneStream stream) {
        this.lane = lane;
        this.geometry = geometry;
        this.memory = memory;
        this.rules = rules;
        LaneSetup setup = new LaneSetup(geometry, memory);
        throughput = new ThroughputSchedule(setup.throughput(), geometry, memory, tuning, stream);
        lowLatency = geometry.capacity.decodeTokens() == 0
                ? null
                : new LowLatencySchedule(setup.lowLatency(), geometry, memory, tuning, stream);
        setup.finish(stream.own(), tuning.hostTimeout());
        GroupSpec spec = geometry.capacity.spec();
        fallbackSignature = RowFormat.signature(
                DispatchOptions.defaults().withLayout(spec.layouts().iterator().next()),
                spec.rowTypes().iterator().next());
    }

    /** Starts a dispatch: with new routing, which the handle keeps if there is one, or else with the handle's. */
    Batch start(Tensor tokens, @Nullable Routing routing, @Nullable RoutingHandle handle, DispatchOptions options) {
        lane.loans.renew().add(tokens).add(tokens.scales());
        if (routing != null) {
            lane.loans.add(routing.ids()).add(routing.weights());
        }
        if (handle instanceof KeptRouting given) {
            lane.loans.add(given.lease());
        }
        Schedule schedule = scheduleFor(options);
        boolean fast = schedule == lowLatency;
        String complaint = handle == null ? null : KeptRouting.complaint(handle, geometry);
        KeptRouting kept = complaint == null ? (KeptRouting) handle : null;
        complaint = complaint != null ? complaint : rules.tokens(tokens, options, fast);
        if (routing != null) {
            complaint = complaint != null ? complaint : rules.routing(routing, tokens.size(0));
        } else if (complaint == null && kept != null) {
            complaint = kept.complaintOfReuse(tokens.size(0), options.layout(), fast);
        }
        if (complaint != null) {
            lane.loans.renew();
            if (routing != null && kept != null) {
                kept.clear();
            }
            throw takePartWith(complaint, schedule);
        }

        Batch sent = open(
                schedule,
                RowFormat.signature(options, ArgumentRules.rowType(tokens, options)),
                (int) tokens.size(0),
                kept,
                null);
        Struct<StepField> step = schedule.step.fields;
        CallArguments.tokens(step, tokens);
        step.set(StepField.REUSES_ROUTING, routing == null);
        if (routing != null) {
            CallArguments.routing(step, routing);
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
            Schedule schedule, int signature, int tokens, @Nullable KeptRouting kept, @Nullable String complaint) {
        Batch opened = new Batch(lane, schedule, shape(signature), tokens, lane.ticket(), kept);
        Struct<StepField> step = schedule.begin(opened.ticket, signature, tokens, complaint);
        opened.shape.writeTo(step);
        geometry.routing.writeTo(step, kept != null ? kept.address() : memory.scratch() + geometry.scratch.routingAt);
        lane.describe(opened);
        return opened;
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
        shapes.add(new BatchShape(signature, geometry, memory, lane.lease));
        return shapes.get(shapes.size() - 1);
    }
}
