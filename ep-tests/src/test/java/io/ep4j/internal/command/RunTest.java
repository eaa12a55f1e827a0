package io.ep4j.internal.command;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import io.ep4j.DataType;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SafetensorsReader;
import io.ep4j.internal.cli.tensor.SafetensorsWriter;
import io.ep4j.internal.contract.harness.InputsBuilder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

/** {@code ep run} beyond the stored cases. */
@Timeout(120)
class RunTest {
    private static final String DEVICES = "io.ep4j.internal.command.EpCommand#devices";

    @TempDir
    Path folder;

    @Test
    void withNoOptionsItRunsASmallLayerOnFourRanks() {
        assertThat(EpCommand.run("run").succeeded().out())
                .containsPattern("ranks +4 on")
                .containsPattern("path +low-latency")
                .containsPattern("dispatch +\\d+ us")
                .contains("matches the reference");
    }

    @ParameterizedTest
    @MethodSource(DEVICES)
    void proxyWithoutNodesPutsEveryRankInItsOwnIsland(String device) throws IOException {
        Inputs.Stored inputs = InputsBuilder.ofRanks(3)
                .experts(3)
                .tokens(4, 2, 1)
                .router((token, slot, drawn) -> slot / 2)
                .build();
        JsonNode json = EpCommand.run("run --json --path proxy" + EpCommand.on(device), "--input", write(inputs))
                .json();
        assertThat(json.get("islands")).hasToString("[[0],[1],[2]]");
        assertThat(json.get("network").asText()).isEqualTo("shm");
        // Every token goes to ranks 0 and 1, which is one crossing for theirs and two for rank 2's.
        assertThat(json.get("network_row_bytes").asLong()).isEqualTo((4 + 2 + 2) * 2L * inputs.hidden());
    }

    @Test
    void nodesSetTheSampleLayersRanks() throws IOException {
        JsonNode json = EpCommand.run("run --json --device cpu --nodes 3,2,1").json();
        assertThat(json.get("islands")).hasToString("[[0,1,2],[3,4],[5]]");
    }

    @ParameterizedTest
    @ValueSource(strings = {"FP16", "FP32"})
    void resultsKeepTheInputsTypes(DataType type) {
        Inputs.Stored inputs =
                InputsBuilder.ofRanks(2).type(type).idType(DataType.INT32).build();
        Path output = folder.resolve("out");
        EpCommand.run("run --fp8", "--input", write(inputs), "--output", output).succeeded();
        try (SafetensorsReader file = SafetensorsReader.open(output)) {
            assertThat(file.read("rank1.combined").type()).isEqualTo(type);
            assertThat(file.read("rank1.recv_topk_idx").type()).isEqualTo(DataType.INT32);
            assertThat(file.read("rank1.recv_x").type()).isEqualTo(DataType.FP8_E4M3);
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"token", "expert", "masked"})
    void ranksMayHaveNoTokensAndNoExperts(String layout) {
        Path output = folder.resolve("out");
        Path input = write(InputsBuilder.ofRanks(3).experts(2).tokens(0).build());
        EpCommand.run("run --fp8 --layout " + layout, "--input", input, "--output", output)
                .succeeded();
        try (SafetensorsReader file = SafetensorsReader.open(output)) {
            assertThat(file.read("rank2.combined").shape()).containsExactly(0, 200);
            assertThat(file.read("rank2.recv_x").elements()).isZero();
        }
    }

    @Test
    void maskedWorksPastTheLowLatencyPathsTokens() throws IOException {
        Path input = write(InputsBuilder.ofRanks(2).hidden(8).tokens(300).build());
        assertThat(EpCommand.run("run --json --layout masked", "--input", input)
                        .json()
                        .get("path")
                        .asText())
                .isEqualTo("full");
    }

    /** The rows are several times larger than the channel window through which the processes send them to rank 0. */
    @Test
    void processesWriteTheSameFileAsThreads() {
        Path input = write(InputsBuilder.ofRanks(2).hidden(4096).tokens(700).build());
        for (String spawn : new String[] {"threads", "processes"}) {
            EpCommand.run("run --device cpu --spawn " + spawn, "--input", input, "--output", folder.resolve(spawn))
                    .succeeded();
        }
        assertThat(folder.resolve("processes")).hasSameBinaryContentAs(folder.resolve("threads"));
    }

    @ParameterizedTest
    @ValueSource(strings = {"threads", "processes"})
    void aBadIdIsReportedOnceAndTheOldOutputIsKept(String spawn) throws IOException {
        Inputs.Stored inputs = InputsBuilder.ofRanks(2).build();
        inputs.ids(1).row(3).setLong(2, 99);
        Path output = Files.writeString(folder.resolve("out"), "old");
        EpCommand epCommand = EpCommand.run("run --spawn " + spawn, "--input", write(inputs), "--output", output);
        epCommand.failed(ExitStatus.BAD_USAGE, "rank 1", "token 3", "top-k position 2", "99");
        assertThat(epCommand.err()).containsOnlyOnce("token 3");
        assertThat(output).hasContent("old");
    }

    private Path write(Inputs.Stored inputs) {
        Map<String, HostTensor> tensors = new HashMap<>();
        for (int rank = 0; rank < inputs.ranks(); rank++) {
            tensors.put("rank" + rank + ".x", inputs.parts().get(rank).tokens());
            tensors.put("rank" + rank + ".topk_idx", inputs.ids(rank));
            tensors.put("rank" + rank + ".topk_weights", inputs.weights(rank));
        }
        Path file = folder.resolve("in.safetensors");
        SafetensorsWriter.write(file, Map.of("ranks", "" + inputs.ranks(), "experts", "" + inputs.experts()), tensors);
        return file;
    }
}
