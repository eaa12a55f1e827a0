package io.ep4j.internal.benchmarks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.sun.management.ThreadMXBean;
import io.ep4j.Layout;
import io.ep4j.internal.device.cuda.CudaProvider;
import io.ep4j.spi.Availability;
import java.lang.management.ManagementFactory;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/**
 * Checks that the hot path allocates almost nothing. It counts bytes rather than time, so it passes on any machine and
 * needs no JIT warm-up.
 */
class AllocationTest {
    private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();

    @ParameterizedTest
    @CsvSource({"cpu, TOKEN", "cpu, EXPERT", "cpu, MASKED", "cuda, TOKEN", "cuda, EXPERT", "cuda, MASKED"})
    void aDispatchAndACombineTakeUnder100BytesOfHeap(String device, Layout layout) {
        Availability usable = device.equals("cuda") ? new CudaProvider().probe() : Availability.yes();
        assumeTrue(usable.available(), usable::toString);
        FacadeBenchmark facade = new FacadeBenchmark();
        facade.device = device;
        facade.layout = layout;
        facade.open();
        long minBytes = Long.MAX_VALUE;
        try {
            // The first rounds also load classes and make the batch's views.
            for (int round = 0; round < 10; round++) {
                long before = THREADS.getCurrentThreadAllocatedBytes();
                facade.step();
                minBytes = Math.min(minBytes, THREADS.getCurrentThreadAllocatedBytes() - before);
                facade.drain();
            }
        } finally {
            facade.close();
        }

        assertThat(minBytes / FacadeBenchmark.STEPS).isLessThan(100);
    }
}
