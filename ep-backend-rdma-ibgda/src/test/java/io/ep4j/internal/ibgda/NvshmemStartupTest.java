package io.ep4j.internal.ibgda;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.topology.Finding;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

/** How the ranks check each other's NVSHMEM after it has started. */
class NvshmemStartupTest {
    private static final NvshmemStatus IBGDA = new NvshmemStatus("3.5.19", true, false, false, "A=1", "");
    private static final NvshmemStatus PEERS = new NvshmemStatus("3.5.19", false, false, true, "A=1", "");
    private static final NvshmemStatus OTHER = new NvshmemStatus("3.5.19", false, false, false, "A=1", "");

    @Test
    void thePlanShowsTheTransportTheSettingsAndTheUsersVariables() {
        NvshmemStatus assisted = new NvshmemStatus("3.5.19", true, true, false, "", "NVSHMEM_IB_SL=3");
        assertThat(NvshmemStatus.check(List.of(IBGDA, assisted), false))
                .map(Finding::message)
                .containsExactly(
                        "NVSHMEM 3.5.19 runs on IBGDA, on rank 0 with A=1",
                        "on rank 1, a CPU thread of NVSHMEM rings the NIC's doorbell",
                        "on rank 1, the environment's NVSHMEM_IB_SL=3 takes precedence");
    }

    @Test
    void anotherTransportIsRejected() {
        assertThatThrownBy(() -> NvshmemStatus.check(List.of(IBGDA, OTHER), false))
                .hasMessageContainingAll("fell back", "rank 1");
        assertThatThrownBy(() -> NvshmemStatus.check(List.of(PEERS, PEERS), false))
                .hasMessageContaining("fell back");
    }

    @Test
    void theKeyAdmitsThePeerTransportAlone() {
        assertThat(NvshmemStatus.check(List.of(PEERS, PEERS), true))
                .filteredOn(finding -> finding.severity() == Finding.Severity.WARNING)
                .singleElement()
                .asString()
                .contains("not on IBGDA");
        assertThatThrownBy(() -> NvshmemStatus.check(List.of(PEERS, OTHER), true))
                .hasMessageContaining("does not reach");
    }

    @Test
    void ranksNeedAProcessEachAndOneRelease() {
        NvshmemStartup.RankIdentity first = new NvshmemStartup.RankIdentity("a", 0, "3.4.5");
        assertThatThrownBy(() -> NvshmemStartup.requireCompatible(
                        List.of(first, new NvshmemStartup.RankIdentity("a", 1, "3.4.5"))))
                .hasMessageContaining("threads");
        assertThatThrownBy(() -> NvshmemStartup.requireCompatible(
                        List.of(first, new NvshmemStartup.RankIdentity("b", 0, "3.5.19"))))
                .hasMessageContaining("[3.4.5, 3.5.19]");
    }

    @Test
    void aFaultNamesItsPeerAndCause() {
        assertThat(IbgdaNetwork.describeFault(1L << 32 | 9, Duration.ofSeconds(3)))
                .contains("not finished", "rank 9");
        assertThat(IbgdaNetwork.describeFault(2L << 32, Duration.ofSeconds(3))).contains("has failed", "rank 0");
    }
}
