package io.ep4j.internal.capi;

import io.ep4j.ExpertGroup;
import io.ep4j.ExpertLayer;
import io.ep4j.Metric;
import io.ep4j.topology.Plan;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.stream.LongStream;

/** The functions that describe, check and abort an open group. */
final class GroupFunctions {
    private static final double NANOS_PER_SECOND = 1e9;

    private GroupFunctions() {}

    static void getInfo(Call call) {
        ExpertGroup group = call.group().group;
        ExpertLayer layer = call.layer(call.int64(1));
        Fields info = call.struct(2, "info");
        call.requireValid();
        info.putInt32(group.rank())
                .putInt32(group.ranks())
                .putInt32(Constants.valueOf(group.device().id()))
                .putInt32(group.generation())
                .putInt32(layer == null ? group.firstExpert() : layer.firstExpert())
                .putInt32(layer == null ? group.localExperts() : layer.localExperts())
                .putInt32(Constants.TYPES.valueOf(group.spec().outputType()))
                .putInt32(group.metrics().size())
                .putInt64(group.handleBytes())
                .putFloat64(group.timeout().toNanos() / NANOS_PER_SECOND);
    }

    static void getPlan(Call call) {
        Plan plan = call.group().group.plan();
        Fields fields = call.struct(1, "plan");
        call.requireValid();
        int[] islands = new int[plan.ranks()];
        for (int island = 0; island < plan.islands().size(); island++) {
            for (int rank : plan.islands().get(island)) {
                islands[rank] = island;
            }
        }
        fields.putInt64(call.returned(plan.path().toString()))
                .putInt64(call.returned(plan.network()))
                .putInt64(call.returned(plan.summary()))
                .putInt64(call.returned(SnakeCaseNames.replaceIn(plan.explain())))
                .putInt64(call.returned(islands))
                .putInt32(plan.hosts());
    }

    static void getMetric(Call call) {
        List<Metric> metrics = call.group().group.metrics();
        int index = call.int32(1);
        if (index < 0 || index >= metrics.size()) {
            call.reject("the index " + index + "; metrics run from 0 to " + (metrics.size() - 1));
        }
        Fields fields = call.struct(2, "metric");
        call.requireValid();
        Metric metric = metrics.get(index);
        LongStream tags =
                metric.tags().entrySet().stream().mapToLong(tag -> call.returned(tag.getKey() + "=" + tag.getValue()));
        fields.putInt64(call.returned(metric.name()))
                .putInt64(call.returned(metric.description()))
                .putInt64(
                        call.returned(LongStream.concat(tags, LongStream.of(0)).toArray()))
                .putFloat64(metric.value())
                .putInt32(metric.cumulative() ? 1 : 0);
    }

    static void check(Call call) {
        call.group().group.check();
    }

    static void poll(Call call) {
        call.group().group.poll();
    }

    /** NaN becomes 0 and infinity the longest duration, both of which the group rejects. */
    static void setTimeout(Call call) {
        call.group().group.setTimeout(Duration.ofNanos(Math.round(call.float64(1) * NANOS_PER_SECOND)));
    }

    static void abort(Call call) {
        call.group().group.abort(Objects.requireNonNullElse(Call.text(call.int64(1)), "no reason was given"));
    }
}
