package io.ep4j.internal.command;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class PlanTest {
    @TempDir
    Path folder;

    private EpCommand plan(String machine, String options) throws IOException {
        String topo = Pastes.topo(
                8,
                (a, b) -> machine.equals("nvswitch") || (machine.equals("cube") && (a / 4 == b / 4 || a % 4 == b % 4)));
        return EpCommand.run("plan --json " + options + " --machine", Files.writeString(folder.resolve("topo"), topo));
    }

    @ParameterizedTest
    @CsvSource({
        "nvswitch, --hosts 1, full, 1, none",
        "nvswitch, --hosts 2 --gpus-per-host 1 --ibgda yes, proxy, 2, ucx",
        "nvswitch, --hosts 2 --gpus-per-host 4 --ibgda yes, proxy, 2, ucx",
        "pcie, --hosts 1, proxy, 8, shm",
        "cube, --hosts 1 --ibgda yes, proxy, 2, shm",
        "nvswitch, --hosts 2 --ibgda yes, full, 2, ibgda",
        "nvswitch, --hosts 2 --ibgda no, proxy, 2, ucx",
        "nvswitch, --hosts 2 --ibgda yes --max-tokens 128, low-latency, 2, ibgda",
        "nvswitch, --hosts 1 --ibgda yes --add-hosts 2x3, proxy, 3, ucx",
        "nvswitch, --hosts 4 --fabric-hosts 4, full, 1, none",
        "pcie, --hosts 2 --profile pcie --ibgda yes, proxy, 2, ucx",
    })
    void thePathFollowsTheCluster(String machine, String options, String path, int islands, String network)
            throws IOException {
        JsonNode plan = plan(machine, options).json();
        assertThat(plan.get("path").asText()).isEqualTo(path);
        assertThat(plan.get("islands")).hasSize(islands);
        assertThat(plan.get("network").asText()).isEqualTo(network);
        assertThat(plan.get("reasons").get(0).asText()).startsWith("path " + path + ", as ");
    }

    @ParameterizedTest
    @CsvSource({
        "--ibgda yes --max-decode-tokens 128, full, ibgda, ibgda, both protocols share one network",
        "--ibgda yes, proxy, ucx, none, under planner.full-min-island",
        "--ibgda no --max-decode-tokens 128, proxy, ucx, proxy, for want of IBGDA",
        "--ibgda yes --max-decode-tokens 128 --set network.backend=proxy, proxy, ucx, proxy, network.backend is proxy",
        "--ibgda yes --max-decode-tokens 128 --set path=proxy, proxy, ucx, proxy, a group has one network",
    })
    void onSmallHostsAGroupThatAlsoDecodesTakesIbgda(
            String options, String path, String network, String decode, String reason) throws IOException {
        JsonNode plan =
                plan("nvswitch", "--hosts 2 --gpus-per-host 4 " + options).json();
        assertThat(plan.get("path").asText()).isEqualTo(path);
        assertThat(plan.get("network").asText()).isEqualTo(network);
        assertThat(plan.get("decode_backend").asText()).isEqualTo(decode);
        assertThat(plan.get("reasons").toString()).contains(reason);
    }

    @Test
    void thirtyTwoHostsNeedUnderEightGibibytesARank() throws IOException {
        assertThat(plan("nvswitch", "--hosts 32 --ibgda yes")
                        .json()
                        .get("window_bytes")
                        .asLong())
                .isBetween(1L << 30, (8L << 30) - 1);
    }

    @Test
    void theProxyKeepsToTheConfiguredPorts() {
        EpCommand.run("run --device cpu --nodes 2,2 --set network.ports=21000,21099")
                .succeeded();
        EpCommand.run("run --device cpu --nodes 2,2 --set network.ports=21100,21100")
                .failed(1, "network.ports");
    }

    @Test
    void badRequestsAreRejected() throws IOException {
        plan("pcie", "--gpus-per-host 9").failed(2, "has 8");
        plan("pcie", "--hosts 0").failed(2, "--hosts");
        plan("cube", "--set path=full").failed(1, "24 of 56 directed pairs");
    }
}
