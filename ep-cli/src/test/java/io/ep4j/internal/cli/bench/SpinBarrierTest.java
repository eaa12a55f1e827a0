package io.ep4j.internal.cli.bench;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

@Timeout(60)
class SpinBarrierTest {
    private static final int THREADS = 3;

    private final SpinBarrier barrier = new SpinBarrier(THREADS);

    @Test
    void theActionRunsOnceBeforeAnyThreadIsReleased() throws Exception {
        AtomicInteger actions = new AtomicInteger();
        List<List<Integer>> seen = onEachThread(() -> {
            List<Integer> counts = new ArrayList<>();
            while (counts.size() < 200 && barrier.await(actions::incrementAndGet)) {
                counts.add(actions.get());
            }
            return counts;
        });
        assertThat(seen).containsOnly(IntStream.rangeClosed(1, 200).boxed().toList());
    }

    @Test
    void anAbortDuringTheActionReleasesEveryThread() throws Exception {
        assertThat(onEachThread(() -> barrier.await(barrier::abort))).containsExactly(false, false, false);
    }

    private static <T> List<T> onEachThread(Callable<T> task) throws Exception {
        ExecutorService threads = Executors.newFixedThreadPool(THREADS);
        try {
            List<T> results = new ArrayList<>();
            for (Future<T> result : threads.invokeAll(Collections.nCopies(THREADS, task))) {
                results.add(result.get());
            }
            return results;
        } finally {
            threads.shutdownNow();
        }
    }
}
