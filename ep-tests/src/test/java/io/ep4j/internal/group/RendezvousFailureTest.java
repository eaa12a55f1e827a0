package io.ep4j.internal.group;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.ep4j.DataType;
import io.ep4j.ExpertGroup;
import io.ep4j.Fault;
import io.ep4j.GroupFailedException;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.LocalGroup;
import io.ep4j.SetupException;
import io.ep4j.spi.Rendezvous;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Test;

/** All-gathers that fail while a group runs, as those of setPlacement() and pollJoiners() can. */
class RendezvousFailureTest {
    private static final GroupSpec SPEC =
            GroupSpec.builder().experts(3).topK(1).hidden(8).maxTokens(1).build();
    private static final GroupOptions OPTIONS = GroupOptions.defaults().with("device", "cpu");

    /** Rank 0 has replied to itself and to rank 2, and is lost in its next collective, before it has replied to rank 1. */
    @Test
    void aRankThatMissesAReplyGetsTheFaultAndSoDoTheRanksThatWentOn() {
        try (LocalGroup local = ExpertGroup.openLocal(SPEC, 3, OPTIONS)) {
            List<Throwable> errors = local.map(rank -> catchThrowable(() -> {
                RankGroup group = (RankGroup) rank;
                if (rank.rank() != 1) {
                    group.allReduceAndWait(rank.allocate(DataType.INT32, 4));
                    return;
                }
                Rendezvous rendezvous = group.context().rendezvous();
                group.lifecycle().overRendezvous(() -> {
                    rendezvous.close();
                    CompletableFuture.delayedExecutor(300, TimeUnit.MILLISECONDS)
                            .execute(() -> local.ranks().get(0).abort("lost"));
                    return rendezvous.allGather(new byte[0]);
                });
            }));
            assertThat(errors).allSatisfy(error -> assertThat(error).isInstanceOf(GroupFailedException.class));
            for (Throwable error : errors.subList(1, 3)) {
                Fault fault = ((GroupFailedException) error).fault().orElseThrow();
                assertThat(fault.culprits()).extracting(Fault.Peer::rank).containsExactly(0);
            }
        }
    }

    @Test
    void anErrorOnWhichAllRanksAgreeLeavesTheGroupUsable() {
        try (LocalGroup local = ExpertGroup.openLocal(SPEC, 3, OPTIONS)) {
            List<Throwable> errors = local.map(rank -> catchThrowable(() -> {
                RankGroup group = (RankGroup) rank;
                group.lifecycle()
                        .overRendezvous(() -> group.context().rendezvous().callOnAll("listen", () -> {
                            throw new IllegalStateException("no port is free");
                        }));
            }));
            assertThat(errors)
                    .allSatisfy(error -> assertThat(error)
                            .isInstanceOf(SetupException.class)
                            .hasMessageContaining("no port is free"));
            local.run(rank -> rank.setPlacement(rank.placement()));
        }
    }
}
