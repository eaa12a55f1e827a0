package io.ep4j.internal.ibgda;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.topology.Finding;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

/** What the ranks make of each other's NVSHMEM. */
class StartupTest {
    private static final Outcome IBGDA = new Outcome("3.5.19", true, false, false, "A=1", "");
    private static final Outcome PEERS = new Outcome("3.5.19", false, false, true, "A=1", "");
    private static final Outcome OTHER = new Outcome("3.5.19", false, false, false, "A=1", "");

    @Test
    void thePlanShowsTheTransportTheSettingsAndTheUsersVariables() {
        Outcome assisted = new Outcome("3.5.19", true, true, false, "", "NVSHMEM_IB_SL=3");
        assertThat(Outcome.judge(List.of(IBGDA, assisted), false))
                .map(Finding::message)
                .containsExactly(
                        "NVSHMEM 3.5.19 runs on IBGDA, on rank 0 with A=1",
                        "on rank 1, a CPU thread of NVSHMEM's rings the NIC's doorbell",
                        "on rank 1, the environment's NVSHMEM_IB_SL=3 wins");
    }

    @Test
    void anotherTransportIsRefused() {
        assertThatThrownBy(() -> Outcome.judge(List.of(IBGDA, OTHER), false))
                .hasMessageContainingAll("fell back", "rank 1");
        assertThatThrownBy(() -> Outcome.judge(List.of(PEERS, PEERS), false)).hasMessageContaining("fell back");
    }

    @Test
    void theKeyAdmitsThePeerTransportAlone() {
        assertThat(Outcome.judge(List.of(PEERS, PEERS), true))
                .filteredOn(finding -> finding.severity() == Finding.Severity.WARNING)
                .singleElement()
                .asString()
                .contains("not on IBGDA");
        assertThatThrownBy(() -> Outcome.judge(List.of(PEERS, OTHER), true)).hasMessageContaining("does not reach");
    }

    @Test
    void ranksNeedAProcessEachAndOneRelease() {
        Startup.Seat first = new Startup.Seat("a", 0, "3.4.5");
        assertThatThrownBy(() -> Startup.requireCompatible(List.of(first, new Startup.Seat("a", 1, "3.4.5"))))
                .hasMessageContaining("threads");
        assertThatThrownBy(() -> Startup.requireCompatible(List.of(first, new Startup.Seat("b", 0, "3.5.19"))))
                .hasMessageContaining("[3.4.5, 3.5.19]");
    }

    @Test
    void aFaultNamesItsPeerAndCause() {
        assertThat(IbgdaNetwork.describe(1L << 32 | 9, Duration.ofSeconds(3))).contains("not finished", "rank 9");
        assertThat(IbgdaNetwork.describe(2L << 32, Duration.ofSeconds(3))).contains("has failed", "rank 0");
    }
}
