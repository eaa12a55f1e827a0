package io.ep4j.internal.benchmarks;

import io.ep4j.DispatchOptions;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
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
 * Measures the CPU kernels' time per token, on a single rank that never waits for a peer. Each measured call spends
 * most of its time in one inner loop.
 */
@State(Scope.Thread)
public class KernelBenchmark {
    private static final int TOKENS = 1024;
    private static final DispatchOptions BY_TOKEN = DispatchOptions.defaults();
    private static final DispatchOptions BY_EXPERT = BY_TOKEN.withLayout(Layout.EXPERT);

    /** The loop that a call spends its time in. */
    public enum Loop {
        /** A dispatch in layout EXPERT, with rows so short that routing dominates. */
        ROUTE(8, BY_EXPERT),
        /** A dispatch of one row for each token. */
        COPY(LayerShape.DEEPSEEK_V3.hidden(), BY_TOKEN),
        /** The same, cast to FP8. */
        CAST(LayerShape.DEEPSEEK_V3.hidden(), BY_TOKEN.withCastToFp8(true)),
        /** A weighted combine of eight rows for each token. */
        SUM(LayerShape.DEEPSEEK_V3.hidden(), BY_EXPERT);

        private final int hidden;
        private final DispatchOptions options;

        Loop(int hidden, DispatchOptions options) {
            this.hidden = hidden;
            this.options = options;
        }
    }

    @Param("auto")
    public String kernels;

    @Param
    public Loop loop;

    private LocalGroup local;
    private RankLayer rank;
    private Dispatched batch;

    @Setup
    public void open() {
        local = ExpertGroup.openLocal(
                LayerShape.DEEPSEEK_V3.withHidden(loop.hidden).spec(TOKENS).build(),
                1,
                GroupOptions.defaults().with("device", "cpu").with("cpu.kernels", kernels));
        rank = RankLayer.forEachRank(local, loop.options).get(0);
    }

    /**
     * Dispatches, and writes the outputs as experts would. Outputs that were never written would all map to one page of
     * zeros, which is too fast to read.
     */
    @Setup(Level.Invocation)
    public void prepare() {
        if (loop == Loop.SUM) {
            batch = rank.dispatch();
            int rows = batch.rowCount();
            rank.group().copy(batch.rows().slice(0, rows), batch.outputs().slice(0, rows));
        }
    }

    @Benchmark
    @OperationsPerInvocation(TOKENS)
    public void call() {
        if (loop == Loop.SUM) {
            rank.combine(batch);
        } else {
            rank.dispatch().close();
        }
    }

    @TearDown
    public void close() {
        local.close();
    }
}
