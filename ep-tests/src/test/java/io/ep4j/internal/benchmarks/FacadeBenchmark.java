package io.ep4j.internal.benchmarks;

import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Layout;
import io.ep4j.LocalGroup;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Level;
import org.openjdk.jmh.annotations.OperationsPerInvocation;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/**
 * Measures the host time of one rank's dispatch plus combine.
 *
 * <p>On a GPU, one thread enqueues a few steps for eight ranks. They are too few to fill a launch queue, and the
 * streams drain outside the timed part, so the figure includes no GPU time. On the CPU the kernels run inside the call,
 * so the benchmark keeps them short: one rank moves one small token.
 */
@State(Scope.Thread)
public class FacadeBenchmark {
    static final int STEPS = 64;

    @Param("cpu")
    public String device;

    @Param({"TOKEN", "EXPERT", "MASKED"})
    public Layout layout;

    private LocalGroup local;
    private RankLayer[] ranks;
    private Dispatched[] batches;

    @Setup
    public void open() {
        boolean gpu = !device.equals("cpu");
        boolean decode = layout == Layout.MASKED;
        GroupSpec.Builder spec = gpu
                ? LayerShape.DEEPSEEK_V3.spec(128)
                : LayerShape.DEEPSEEK_V3.withHidden(128).spec(1);
        GroupOptions options = GroupOptions.defaults()
                .with("device", device)
                .with("path", decode ? "low-latency" : "full")
                .with("timeout", "10s");
        local = ExpertGroup.openLocal(spec.layouts(layout).build(), gpu ? 8 : 1, options);
        ranks = RankLayer.forEachRank(
                        local, DispatchOptions.defaults().withLayout(layout).withCastToFp8(decode))
                .toArray(RankLayer[]::new);
        batches = new Dispatched[ranks.length];
    }

    @Benchmark
    @OperationsPerInvocation(STEPS)
    public void step() {
        for (int done = 0; done < STEPS; done += ranks.length) {
            for (int rank = 0; rank < ranks.length; rank++) {
                batches[rank] = ranks[rank].dispatch();
            }
            for (int rank = 0; rank < ranks.length; rank++) {
                ranks[rank].combine(batches[rank]);
            }
        }
    }

    @TearDown(Level.Invocation)
    public void drain() {
        for (RankLayer rank : ranks) {
            rank.group().synchronize();
        }
    }

    /** Closing throws if any call was rejected. A rejected call would have made the figure too low. */
    @TearDown
    public void close() {
        local.close();
    }
}
