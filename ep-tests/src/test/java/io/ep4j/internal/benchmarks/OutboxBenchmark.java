package io.ep4j.internal.benchmarks;

import io.ep4j.Channel;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.LocalGroup;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.OperationsPerInvocation;
import org.openjdk.jmh.annotations.Param;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.Setup;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;

/**
 * Measures the outbox between a CPU rank's kernels and its proxy thread, by using a channel to another simulated host.
 */
@State(Scope.Thread)
public class OutboxBenchmark {
    private static final int PUTS = 1024;
    private static final int PUT_BYTES = 64;

    @Param({"shm", "tcp"})
    public String transport;

    private LocalGroup local;
    private Channel out;
    private Channel back;

    @Setup
    public void open() {
        local = ExpertGroup.openLocal(
                GroupSpec.builder().channelBytes(PUTS * PUT_BYTES).build(),
                2,
                GroupOptions.defaults()
                        .with("device", "cpu")
                        .with("simulate.hosts", "1,1")
                        .with("proxy.transport", transport));
        out = local.ranks().get(0).channel(1);
        back = local.ranks().get(1).channel(0);
    }

    /** Small puts, back to back, until the proxy has retired the last. */
    @Benchmark
    @OperationsPerInvocation(PUTS)
    public void put() {
        for (long offset = 0; offset < PUTS * PUT_BYTES; offset += PUT_BYTES) {
            out.put(offset, offset, PUT_BYTES);
        }
        out.flush();
    }

    /** Sends a signal and gets one back. Signalling does not block, so one thread can act as both ranks. */
    @Benchmark
    public void roundTrip() {
        out.signal();
        back.await();
        back.signal();
        out.await();
    }

    @TearDown
    public void close() {
        local.close();
    }
}
