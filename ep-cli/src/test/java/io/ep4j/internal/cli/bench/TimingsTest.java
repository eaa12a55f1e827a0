package io.ep4j.internal.cli.bench;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.Arrays;
import java.util.List;
import org.junit.jupiter.api.Test;

class TimingsTest {
    @Test
    void aTaskRunsFromTheFirstStartToTheLastEnd() {
        Timings timings = new Timings(1, 2, List.of(0L, 0L), List.of(micros(10, 30, 50, 51), micros(15, 40, 49, 52)));
        assertThat(timings.medianMicros(0)).isEqualTo(30);
        assertThat(timings.medianMicros(1)).isEqualTo(3);
    }

    @Test
    void readingsOfDifferentClocksAreNotCompared() {
        Timings timings =
                new Timings(1, 1, List.of(0L, 1L, 1L), List.of(micros(10, 30), micros(9000, 9025), micros(9001, 9026)));
        assertThat(timings.medianMicros(0)).isEqualTo(26);
    }

    @Test
    void anOutlierDoesNotMoveTheMedian() {
        Timings timings = new Timings(4, 1, List.of(0L), List.of(micros(0, 900, 0, 4, 0, 2, 0, 1)));
        assertThat(timings.medianMicros(0)).isEqualTo(3);
        assertThat(timings.bestMicros(0)).isEqualTo(1);
    }

    private static long[] micros(long... timestamps) {
        return Arrays.stream(timestamps).map(t -> t * 1000).toArray();
    }
}
