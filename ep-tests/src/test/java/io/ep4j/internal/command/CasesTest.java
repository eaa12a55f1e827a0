package io.ep4j.internal.command;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.ep4j.GroupOptions;
import io.ep4j.internal.cli.reference.ContiguousPlacement;
import io.ep4j.internal.cli.tensor.SafetensorsReader;
import io.ep4j.internal.config.Settings;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.ibgda.IbgdaBackend;
import io.ep4j.spi.Availability;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** The files in {@code cases/} give their expected results through {@code ep run}, on every device, path and layout. */
@Timeout(120)
class CasesTest {
    private static final int ALIGNMENT = 4;
    private static final List<Case> CASES = List.of(
            new Case("two-ranks", 2, "1,1"),
            new Case("three-ranks-ragged", 3, "2,1"),
            new Case("mixtral-layer", 3, "1,2"),
            new Case("eight-ranks-256-experts", 8, "4,3,1"));

    @TempDir
    Path folder;

    record Case(String name, int ranks, String nodes) {}

    record CaseRun(Case input, String device, String path, boolean onNodes, String layout, boolean fp8) {
        String options() {
            return " --path " + path + (onNodes ? " --nodes " + input.nodes() : "") + " --layout " + layout
                    + (layout.equals("expert") ? " --align " + ALIGNMENT : "") + (fp8 ? " --fp8" : "");
        }

        @Override
        public String toString() {
            return input.name() + " on " + device + options();
        }
    }

    static List<CaseRun> all() {
        List<CaseRun> runs = new ArrayList<>();
        for (String device : EpCommand.devices()) {
            for (Case input : CASES) {
                for (String layout : List.of("token", "expert", "masked")) {
                    for (boolean fp8 : new boolean[] {false, true}) {
                        if (!layout.equals("masked")) {
                            runs.add(new CaseRun(input, device, "full", false, layout, fp8));
                            runs.add(new CaseRun(input, device, "proxy", true, layout, fp8));
                        }
                        runs.add(new CaseRun(input, device, "low-latency", false, layout, fp8));
                        runs.add(new CaseRun(input, device, "low-latency", true, layout, fp8));
                    }
                }
            }
        }
        return runs;
    }

    /** These runs start a JVM for every rank, so the sample has one run of each case that has at most three ranks. */
    static List<CaseRun> sample() {
        return Targets.isExhaustive()
                ? all()
                : Targets.sample(
                        all().stream()
                                .filter(caseRun -> caseRun.input().ranks() <= 3)
                                .toList(),
                        "cases",
                        1,
                        caseRun -> List.of(caseRun.input(), caseRun.device()));
    }

    @ParameterizedTest(name = "{0}")
    @MethodSource("all")
    void withThreads(CaseRun caseRun) throws Exception {
        check(caseRun, "threads");
    }

    @ParameterizedTest(name = "{0}")
    @MethodSource("sample")
    void withProcesses(CaseRun caseRun) throws Exception {
        check(caseRun, "processes");
    }

    /** Each case in both protocols. Without a NIC, NVSHMEM's peer transport joins the processes. */
    static List<CaseRun> forIbgda() {
        return CASES.stream()
                .flatMap(input -> Stream.of(
                        new CaseRun(input, "cuda", "full", true, "token", false),
                        new CaseRun(input, "cuda", "full", true, "expert", true),
                        new CaseRun(input, "cuda", "low-latency", true, "masked", true)))
                .toList();
    }

    @ParameterizedTest(name = "{0}")
    @MethodSource("forIbgda")
    void throughIbgda(CaseRun caseRun) throws Exception {
        assumeTrue(EpCommand.devices().contains("cuda"), "it needs a GPU");
        String peers = "ibgda.peer-transport";
        Availability nvshmem =
                new IbgdaBackend().probe(Settings.load(GroupOptions.defaults().with(peers, "true")));
        assumeTrue(nvshmem.available(), nvshmem.toString());
        JsonNode json = check(caseRun, "processes --set network.backend=ibgda --set " + peers + "=true");
        assertThat(json.get("network").asText()).isEqualTo("ibgda");
    }

    private JsonNode check(CaseRun caseRun, String spawn) throws Exception {
        Path input = EpCommand.caseFile(caseRun.input().name());
        Path output = folder.resolve("out.safetensors");
        JsonNode json = EpCommand.run(
                        "run --json --spawn " + spawn + EpCommand.on(caseRun.device()) + caseRun.options(),
                        "--input",
                        input,
                        "--output",
                        output)
                .json();
        assertThat(json.get("device").asText()).isEqualTo(caseRun.device());
        assertThat(json.get("path").asText()).isEqualTo(caseRun.path());
        assertThat(json.get("islands"))
                .hasSize(caseRun.onNodes() ? caseRun.input().nodes().split(",").length : 1);
        assertThat(json.get("network").asText().equals("none")).isEqualTo(!caseRun.onNodes());
        assertThat(json.get("network_row_bytes").asLong() > 0).isEqualTo(caseRun.onNodes());
        compare(caseRun, input, output);
        return json;
    }

    static void compare(CaseRun caseRun, Path input, Path output) throws Exception {
        int ranks = caseRun.input().ranks();
        try (SafetensorsReader source = SafetensorsReader.open(input);
                SafetensorsReader actual = SafetensorsReader.open(output);
                SafetensorsReader expected = SafetensorsReader.open(
                        EpCommand.caseFile(caseRun.input().name() + ".expected"))) {
            assertThat(actual.header().metadata()).isEqualTo(expected.header().metadata());
            ContiguousPlacement contiguousPlacement = new ContiguousPlacement(
                    Integer.parseInt(source.header().metadata().get("experts")), ranks);
            int maxTokens = IntStream.range(0, ranks)
                    .map(rank -> source.read("rank" + rank + ".x").size(0))
                    .max()
                    .orElseThrow();
            // The real model's expected file has only the combined tokens.
            boolean realModel = !expected.has("rank0.recv_x");
            for (int rank = 0; rank < ranks; rank++) {
                CaseOutput part = new CaseOutput(actual, expected, rank, caseRun.fp8());
                part.checkCombined(realModel);
                if (!realModel && caseRun.layout().equals("token")) {
                    part.checkByToken();
                } else if (!realModel) {
                    part.checkByExpert(
                            contiguousPlacement, ALIGNMENT, caseRun.layout().equals("masked") ? ranks * maxTokens : 0);
                }
            }
        }
    }
}
