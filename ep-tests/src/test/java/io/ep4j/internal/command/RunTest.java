package io.ep4j.internal.command;

import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.databind.JsonNode;
import io.ep4j.DataType;
import io.ep4j.internal.cli.Main;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SafetensorsReader;
import io.ep4j.internal.cli.tensor.SafetensorsWriter;
import io.ep4j.internal.contract.harness.Recipe;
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
    private static final String DEVICES = "io.ep4j.internal.command.Ep#devices";

    @TempDir
    Path folder;

    @Test
    void withNoOptionsItRunsASmallLayerOnFourRanks() {
        assertThat(Ep.run("run").succeeded().out())
                .containsPattern("ranks +4 on")
                .containsPattern("path +low-latency")
                .containsPattern("dispatch +\\d+ us")
                .contains("matches the reference");
    }

    @ParameterizedTest
    @MethodSource(DEVICES)
    void proxyWithoutNodesPutsEveryRankInItsOwnIsland(String device) throws IOException {
        Inputs.Stored inputs = Recipe.ofRanks(3)
                .experts(3)
                .tokens(4, 2, 1)
                .router((token, slot, drawn) -> slot / 2)
                .build();
        JsonNode json = Ep.run("run --json --path proxy" + Ep.on(device), "--input", write(inputs))
                .json();
        assertThat(json.get("islands")).hasToString("[[0],[1],[2]]");
        assertThat(json.get("network").asText()).isEqualTo("shm");
        // Every token goes to ranks 0 and 1, which is one crossing for theirs and two for rank 2's.
        assertThat(json.get("network_row_bytes").asLong()).isEqualTo((4 + 2 + 2) * 2L * inputs.hidden());
    }

    @Test
    void nodesSetTheSampleLayersRanks() throws IOException {
        JsonNode json = Ep.run("run --json --device cpu --nodes 3,2,1").json();
        assertThat(json.get("islands")).hasToString("[[0,1,2],[3,4],[5]]");
    }

    @ParameterizedTest
    @ValueSource(strings = {"FP16", "FP32"})
    void resultsKeepTheInputsTypes(DataType type) {
        Inputs.Stored inputs =
                Recipe.ofRanks(2).type(type).idType(DataType.INT32).build();
        Path output = folder.resolve("out");
        Ep.run("run --fp8", "--input", write(inputs), "--output", output).succeeded();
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
        Path input = write(Recipe.ofRanks(3).experts(2).tokens(0).build());
        Ep.run("run --fp8 --layout " + layout, "--input", input, "--output", output)
                .succeeded();
        try (SafetensorsReader file = SafetensorsReader.open(output)) {
            assertThat(file.read("rank2.combined").shape()).containsExactly(0, 200);
            assertThat(file.read("rank2.recv_x").elements()).isZero();
        }
    }

    @Test
    void maskedWorksPastTheLowLatencyPathsTokens() throws IOException {
        Path input = write(Recipe.ofRanks(2).hidden(8).tokens(300).build());
        assertThat(Ep.run("run --json --layout masked", "--input", input)
                        .json()
                        .get("path")
                        .asText())
                .isEqualTo("full");
    }

    /** The rows are several times the window through which processes send them to rank 0. */
    @Test
    void processesWriteTheSameFileAsThreads() {
        Path input = write(Recipe.ofRanks(2).hidden(4096).tokens(700).build());
        for (String spawn : new String[] {"threads", "processes"}) {
            Ep.run("run --device cpu --spawn " + spawn, "--input", input, "--output", folder.resolve(spawn))
                    .succeeded();
        }
        assertThat(folder.resolve("processes")).hasSameBinaryContentAs(folder.resolve("threads"));
    }

    @ParameterizedTest
    @ValueSource(strings = {"threads", "processes"})
    void aBadIdIsReportedOnceAndTheOldOutputIsKept(String spawn) throws IOException {
        Inputs.Stored inputs = Recipe.ofRanks(2).build();
        inputs.ids(1).row(3).setLong(2, 99);
        Path output = Files.writeString(folder.resolve("out"), "old");
        Ep ep = Ep.run("run --spawn " + spawn, "--input", write(inputs), "--output", output);
        ep.failed(Main.BAD_USAGE, "rank 1", "token 3", "slot 2", "99");
        assertThat(ep.err()).containsOnlyOnce("token 3");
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
