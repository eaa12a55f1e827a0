package io.ep4j.internal.benchmarks;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.LocalGroup;
import io.ep4j.internal.monitor.CallRecorder;
import io.ep4j.internal.monitor.Monitor;
import io.ep4j.internal.monitor.Operation;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import jdk.jfr.Recording;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.BenchmarkMode;
import org.openjdk.jmh.annotations.Fork;
import org.openjdk.jmh.annotations.Measurement;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.annotations.OutputTimeUnit;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import org.openjdk.jmh.annotations.Warmup;

/**
 * Measures what monitoring adds to a call. For comparison, it also measures the smallest possible step: one token on
 * one CPU rank.
 */
@State(Scope.Thread)
@BenchmarkMode(Mode.AverageTime)
@OutputTimeUnit(TimeUnit.NANOSECONDS)
@Fork(1)
@Warmup(iterations = 3, time = 1)
@Measurement(iterations = 5, time = 1)
public class MonitoringBenchmark {
    /** The calls that JFR records. */
    @Param({"none", "slow", "all"})
    public String recorded;

    private final CallRecorder recorder = new Monitor("benchmark", 0).newRecorder("lane 0");
    private Recording recording;
    private LocalGroup local;
    private RankLayer layer;

    @Setup
    public void open() {
        GroupSpec spec =
                GroupSpec.builder().experts(1).topK(1).hidden(128).maxTokens(1).build();
        local = ExpertGroup.openLocal(spec, 1, GroupOptions.defaults().with("device", "cpu"));
        layer = RankLayer.forEachRank(local, DispatchOptions.defaults()).get(0);
        if (!recorded.equals("none")) {
            recording = new Recording();
            recording.setToDisk(false);
            recording.enable("io.ep4j.Call").withThreshold(Duration.ofMillis(recorded.equals("all") ? 0 : 20));
            recording.start();
        }
    }

    /** Does everything that one call does for metrics, JFR and NVTX. */
    @Benchmark
    public void hooks() {
        recorder.begin(Operation.DISPATCH);
        recorder.describe("throughput", 1, 0);
        recorder.end();
    }

    @Benchmark
    public void step() {
        layer.combine(layer.dispatch());
    }

    @TearDown
    public void close() {
        local.close();
        if (recording != null) {
            recording.close();
        }
    }
}
