package io.ep4j.internal.placement;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.BadConfigException;
import io.ep4j.ExpertPlacement;
import io.ep4j.GroupSpec;
import java.util.List;
import org.junit.jupiter.api.Test;

class BalancerTest {
    private static GroupSpec spec(int experts, int spareSlots) {
        return GroupSpec.builder()
                .experts(experts)
                .spareSlots(spareSlots)
                .topK(1)
                .hidden(8)
                .maxTokens(1)
                .build();
    }

    @Test
    void heavyExpertsShareRanksWithLightOnes() {
        assertThat(Balancer.balance(spec(4, 0), 2, List.of(40L, 30L, 20L, 10L)))
                .containsExactly(List.of(0, 3), List.of(1, 2));
    }

    @Test
    void spareSlotsReplicateTheBusiestExpertOnDifferentRanks() {
        assertThat(Balancer.balance(spec(4, 2), 3, List.of(90L, 10L, 10L, 10L)))
                .containsExactly(List.of(0, 1), List.of(0, 2), List.of(0, 3));
    }

    /** Assigning the heaviest first gives 8 + 5 + 4 = 17 against 7 + 6 + 0 = 13. Only a swap reaches 15 on each. */
    @Test
    void swapsImproveOnTheGreedyAssignment() {
        assertThat(Balancer.balance(spec(6, 0), 2, List.of(8L, 7L, 6L, 5L, 4L, 0L)))
                .containsExactly(List.of(2, 3, 4), List.of(0, 1, 5));
    }

    @Test
    void idleExpertsAreNotReplicated() {
        assertThat(Balancer.balance(spec(2, 2), 2, List.of(0L, 0L)).stream().flatMap(List::stream))
                .containsExactlyInAnyOrder(0, 1);
    }

    @Test
    void completingMovesNothingAndFillsTheLeastLoadedRank() {
        ExpertPlacement kept = new ExpertPlacement(List.of(List.of(1, 0), List.of(2)));

        assertThat(Balancer.complete(spec(5, 1), kept, List.of(10L, 10L, 5L, 1L, 30L)))
                .containsExactly(List.of(1, 0, 3), List.of(2, 4));
    }

    @Test
    void badLoadsAndFullPlacementsAreRejected() {
        assertThatThrownBy(() -> Balancer.balance(spec(4, 0), 2, List.of(1L, 2L, 3L)))
                .isInstanceOf(BadConfigException.class)
                .hasMessageContaining("3 loads for 4 experts");
        ExpertPlacement full = new ExpertPlacement(List.of(List.of(0), List.of(0)));
        assertThatThrownBy(() -> Balancer.complete(spec(2, 0), full, List.of(1L, 1L)))
                .isInstanceOf(BadConfigException.class)
                .hasMessageContaining("no empty slot for expert 1");
    }
}
