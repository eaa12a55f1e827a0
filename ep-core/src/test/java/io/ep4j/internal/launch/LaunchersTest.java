package io.ep4j.internal.launch;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.ep4j.BadConfigException;
import io.ep4j.GroupOptions;
import io.ep4j.internal.config.Settings;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LaunchersTest {
    private static final String TORCH =
            "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=29500 ";
    private static final String MPI =
            "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=3 ";
    private static final String SLURM =
            "SLURM_PROCID=9 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=16 SLURM_LOCALID=1 SLURM_STEP_NODELIST=r[1-2]n[07-09,12],x ";

    private static Optional<JobInfo> detect(String variables) {
        Map<String, String> environment = new HashMap<>();
        for (String pair : variables.strip().split(" ")) {
            environment.put(pair.split("=")[0], pair.split("=")[1]);
        }
        return Launchers.detect(
                Settings.load(GroupOptions.defaults(), environment), environment, () -> "train-3.workers.ns");
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                TORCH + MPI + SLURM + "|5|8|1|head",
                "RANK=0 WORLD_SIZE=2 MASTER_ADDR=head " + MPI + SLURM + "|2|3|2|127.0.0.1",
                SLURM + "JOB_COMPLETION_INDEX=3|9|16|1|r1n07",
                "JOB_COMPLETION_INDEX=3 EP4J_RANKS=4|3|4|-1|train-0.workers.ns",
                TORCH + "EP4J_RANK=1 EP4J_RANKS=2 EP4J_COORDINATOR=[::1]:9|1|2|-1|::1"
            })
    void theInnermostLauncherWins(String variables, int rank, int ranks, int localRank, String host) {
        assertThat(detect(variables).orElseThrow())
                .extracting(JobInfo::rank, JobInfo::ranks, JobInfo::localRank, JobInfo::host)
                .containsExactly(rank, ranks, localRank, host);
    }

    @ParameterizedTest
    @CsvSource({
        "node-1.x, node-1.x, 7",
        "node1:9, node1, 9",
        "[fe80::1], fe80::1, 7",
        "[::1]:9, ::1, 9",
        "2001:db8::9, 2001:db8::9, 7"
    })
    void theCoordinatorMayHaveAPortAndMayBeIpv6(String coordinator, String host, int port) {
        assertThat(detect("EP4J_RANK=0 EP4J_RANKS=2 EP4J_RENDEZVOUS_PORT=7 EP4J_COORDINATOR=" + coordinator)
                        .orElseThrow())
                .extracting(JobInfo::host, JobInfo::port)
                .containsExactly(host, port);
    }

    @Test
    void aBatchScriptOrAShellIsNotALaunch() {
        assertThat(detect("SLURM_PROCID=0 SLURM_NTASKS=16")).isEmpty();
        assertThat(detect(SLURM + "SLURM_STEP_ID=4294967290")).isEmpty();
        assertThat(detect(SLURM + "SLURM_PTY_PORT=1")).isEmpty();
    }

    @Test
    void thePortIsNotTorchrunsAndCanBeSet() {
        assertThat(detect(TORCH).orElseThrow().port()).isBetween(20000, 29000);
        assertThat(detect(TORCH + "EP4J_RENDEZVOUS_PORT=77").orElseThrow().port())
                .isEqualTo(77);
    }

    @ParameterizedTest
    @CsvSource(
            delimiter = '|',
            value = {
                "JOB_COMPLETION_INDEX=3|EP4J_RANKS",
                MPI + "OMPI_COMM_WORLD_LOCAL_SIZE=1|EP4J_COORDINATOR",
                TORCH + "RANK=8|from 0 to 7",
                TORCH + "RANK=x|RANK is 'x'",
                TORCH + "EP4J_COORDINATOR=a:70000|65535",
                TORCH + "EP4J_COORDINATOR=a:0|65535",
                TORCH + "EP4J_COORDINATOR=[node1]:9|[IPv6]:port"
            })
    void aJobDescribedBadlyNamesTheFix(String variables, String fix) {
        assertThatThrownBy(() -> detect(variables))
                .isInstanceOf(BadConfigException.class)
                .hasMessageContaining(fix);
    }
}
