package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import com.sun.management.ThreadMXBean;
import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupFailedException;
import io.ep4j.GroupOptions;
import io.ep4j.Metric;
import io.ep4j.Routing;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.contract.harness.InputsBuilder;
import io.ep4j.internal.contract.harness.OnTargets;
import io.ep4j.internal.contract.harness.RankStep;
import io.ep4j.internal.contract.harness.Target;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestGroup;
import io.ep4j.topology.DataPath;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordedEvent;
import jdk.jfr.consumer.RecordingFile;
import org.junit.jupiter.api.io.TempDir;

/** What operators see of a group, and what a step costs the Java heap. */
class MonitoringTest {
    private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();
    private static final int STEPS = Targets.size(100, 10);

    /** The proxy's thread counts too. The least of a few rounds leaves out what happens once, such as linking. */
    @OnTargets
    void aStepAllocatesUnder100Bytes(Target target) {
        Inputs.Stored inputs = InputsBuilder.ofRanks(target.ranksOr(2)).build();
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            List<DispatchOptions> ways = testGroup.allVariants();
            List<RankStep> steps = testGroup.roundTrip(inputs, ways.get(0));
            testGroup.runOnEach(steps, step -> {
                long[] threads = Thread.getAllStackTraces().keySet().stream()
                        .filter(thread -> thread == Thread.currentThread()
                                || thread.getName().equals("ep4j-proxy-" + step.rank()))
                        .mapToLong(Thread::getId)
                        .toArray();
                Routing routing = step.routing();
                long least = Long.MAX_VALUE;
                for (int round = 0; round < 3; round++) {
                    long before = allocated(threads);
                    for (int i = 0; i < STEPS; i++) {
                        try (Dispatched batch = step.lane.dispatch(step.tokens, routing, ways.get(i % ways.size()))) {
                            batch.rowCount();
                            batch.rows();
                            step.lane.combine(batch, step.result);
                        }
                    }
                    least = Math.min(least, allocated(threads) - before);
                }
                step.group.check();
                assertThat(least / STEPS).as("the bytes of a step").isLessThan(100);
            });
        }
    }

    @OnTargets
    void metricsCountCallsBytesAndWaitsAndOutliveTheGroup(Target target) {
        Inputs.Stored inputs = InputsBuilder.ofRanks(target.ranksOr(2)).build();
        List<List<Metric>> metrics;
        try (TestGroup testGroup = TestGroup.open(target, inputs)) {
            metrics = testGroup.ranks().stream().map(ExpertGroup::metrics).toList();
            List<RankStep> steps = testGroup.roundTrip(inputs, DispatchOptions.defaults());
            testGroup.runOnEach(steps, step -> {
                List<Metric> own = step.group.metrics();
                double bytes = sum(own, "ep4j.link.bytes", Map.of());
                long rowBytes = step.group.networkRowBytes();
                LockSupport.parkNanos(step.rank() == 1 ? 150_000_000 : 0);
                step.roundTrip();
                step.group.collectives().barrier();
                step.group.check();
                assertThat(sum(own, "ep4j.link.bytes", Map.of()) - bytes)
                        .isGreaterThanOrEqualTo(
                                step.group.plan().networkBackend().equals("proxy")
                                        ? step.group.networkRowBytes() - rowBytes
                                        : 0);
                assertThat(sum(own, "ep4j.link.puts", Map.of("transport", target.transport())) > 0)
                        .isEqualTo(step.group.plan().networkBackend().equals("proxy"));
                if (step.rank() == 0) {
                    assertThat(sum(own, "ep4j.wait.seconds", Map.of("peer", "1")))
                            .isGreaterThan(0.02);
                }
            });
        }
        for (List<Metric> own : metrics) {
            for (String operation : List.of("dispatch", "combine")) {
                assertThat(sum(own, "ep4j.calls", Map.of("operation", operation)))
                        .isEqualTo(2);
            }
            assertThat(sum(own, "ep4j.calls", Map.of("operation", "barrier"))).isOne();
            assertThat(sum(own, "ep4j.calls", Map.of("operation", "sendDispatch")))
                    .isZero();
            assertThat(sum(own, "ep4j.link.queue.depth", Map.of())).isZero();
            assertThat(sum(own, "ep4j.faults", Map.of())).isZero();
            assertThat(own).allMatch(metric -> metric.value() >= 0);
            assertThat(own).extracting(Metric::toString).doesNotHaveDuplicates();
        }
    }

    @OnTargets(heavy = true, threadsOnly = true, paths = DataPath.FULL)
    void aFlightRecordingHasCallsRejectionsAndTheFault(Target target, @TempDir Path folder) throws IOException {
        Inputs.Stored inputs = InputsBuilder.ofRanks(2).build();
        GroupOptions options = target.options(2).withName("recorded").with("timeout", "1s");
        Throwable fault;
        try (Recording recording = new Recording()) {
            recording.enable("io.ep4j.Call").withThreshold(Duration.ZERO);
            recording.start();
            try (TestGroup testGroup = TestGroup.open(target, TestGroup.spec(target, inputs), 2, options)) {
                List<RankStep> steps = testGroup.roundTrip(inputs, DispatchOptions.defaults());
                RankStep first = steps.get(0);
                first.ids = first.weights;
                testGroup.runOnEach(steps, RankStep::rejectedDispatch);
                fault = catchThrowable(() -> {
                    first.group.collectives().barrier();
                    first.group.check();
                });
                assertThat(sum(first.group.metrics(), "ep4j.refusals", Map.of()))
                        .isOne();
                assertThat(sum(first.group.metrics(), "ep4j.faults", Map.of())).isOne();
                catchThrowable(testGroup::close);
            }
            recording.dump(folder.resolve("recording.jfr"));
        }
        List<RecordedEvent> events = RecordingFile.readAllEvents(folder.resolve("recording.jfr")).stream()
                .filter(event -> event.hasField("group") && "recorded".equals(event.getValue("group")))
                .filter(event -> event.getInt("rank") == 0)
                .sorted(Comparator.comparing(RecordedEvent::getStartTime))
                .toList();
        assertThat(texts(events, "Call", "operation"))
                .containsExactly("dispatch", "rowCount", "combine", "dispatch", "barrier");
        assertThat(events.get(0).getLong("tokens")).isEqualTo(13);
        assertThat(texts(events, "Call", "protocol")).startsWith("throughput");
        assertThat(texts(events, "Refusal", "message"))
                .singleElement()
                .asString()
                .contains("ids of type FP32");
        assertThat(fault).isInstanceOf(GroupFailedException.class);
        assertThat(texts(events, "Fault", "message")).containsExactly(fault.getMessage());
    }

    private static List<String> texts(List<RecordedEvent> events, String type, String field) {
        return events.stream()
                .filter(event -> event.getEventType().getName().equals("io.ep4j." + type))
                .map(event -> event.getString(field))
                .toList();
    }

    private static double sum(List<Metric> metrics, String name, Map<String, String> tags) {
        return metrics.stream()
                .filter(metric ->
                        metric.name().equals(name) && metric.tags().entrySet().containsAll(tags.entrySet()))
                .mapToDouble(Metric::value)
                .sum();
    }

    private static long allocated(long[] threads) {
        long sum = 0;
        for (long bytes : THREADS.getThreadAllocatedBytes(threads)) {
            sum += bytes;
        }
        return sum;
    }
}
