package io.ep4j.internal.cli.bench;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.LocalGroup;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Function;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Runs the timer on the CPU, whose events read the host's clock. */
@Timeout(60)
class ThreadedEventTimerTest {
    private final JobRanks job = new LocalRanks(ExpertGroup.openLocal(
            GroupSpec.withoutExperts(), 3, GroupOptions.defaults().with("device", "cpu")));
    private final List<String> log = new CopyOnWriteArrayList<>();
    private final StepTimer timer = new ThreadedEventTimer(job, nanos -> log.add("delay"));

    @AfterEach
    void close() {
        job.close();
    }

    @Test
    void eachRunStartsAfterItsDelayAndEndsWithTheLastRank() {
        Consumer<ExpertGroup> blocking = rank -> {
            log.add("blocking");
            rank.collectives().barrier();
        };
        Consumer<ExpertGroup> slowOnOneRank = rank -> {
            try {
                Thread.sleep(rank.rank() == 1 ? 20 : 0);
            } catch (InterruptedException e) {
                throw new AssertionError(e);
            }
            log.add("slow");
        };

        Timings timings = timer.time(2, List.of(blocking, slowOnOneRank));

        assertThat(String.join(" ", log) + " ")
                .isEqualTo("delay blocking blocking blocking delay slow slow slow ".repeat(2));
        assertThat(timings.bestMicros(1)).isGreaterThanOrEqualTo(20_000);
    }

    @Test
    void aFailedTaskEndsTheOtherThreads() {
        Consumer<ExpertGroup> failing = rank -> {
            if (rank.rank() == 2) {
                throw new IllegalStateException("planted");
            }
        };

        assertThatThrownBy(() -> timer.time(5, List.of(failing))).hasStackTraceContaining("planted");
        assertThat(log).containsExactly("delay");
    }

    private record LocalRanks(LocalGroup group) implements JobRanks {
        @Override
        public List<ExpertGroup> ranks() {
            return group.ranks();
        }

        @Override
        public <T> List<T> map(Function<ExpertGroup, T> task) {
            return group.map(task);
        }

        @Override
        public boolean isOneMachine() {
            return true;
        }

        @Override
        public List<Map<String, HostTensor>> gather(Function<ExpertGroup, Map<String, HostTensor>> task) {
            return group.map(task);
        }

        @Override
        public void processBarrier() {}

        @Override
        public void close() {
            group.close();
        }
    }
}
