package io.ep4j.internal.cli.run;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.within;

import io.ep4j.DataType;
import io.ep4j.internal.cli.common.BadInputException;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.internal.cli.tensor.SafetensorsWriter;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LayerFileTest {
    private static final List<String> ODD_VALUES = List.of(
            "0",
            "1",
            "-1",
            "2147483647",
            "2147483648",
            "9223372036854775807",
            "99999999999999999999",
            "1e3",
            "null",
            "[]",
            "{}",
            "\"F64\"",
            "\"I32\"",
            "\"\"");

    private final Map<String, String> metadata = new TreeMap<>(Map.of("ranks", "2", "experts", "4"));
    private final Map<String, HostTensor> tensors = new TreeMap<>();

    @TempDir
    Path folder;

    @BeforeEach
    void makeALayer() {
        for (int rank = 0; rank < 2; rank++) {
            tensors.put("rank" + rank + ".x", HostTensor.zeros(DataType.BF16, 3 * rank, 8));
            tensors.put("rank" + rank + ".topk_idx", HostTensor.zeros(DataType.INT64, 3 * rank, 2));
            tensors.put("rank" + rank + ".topk_weights", HostTensor.zeros(DataType.FP32, 3 * rank, 2));
        }
    }

    @Test
    void withoutExpertsEachReturnsItsInput() {
        tensors.put("notes", HostTensor.ofText("other tensors are ignored"));
        MoeLayer moeLayer = LayerFile.read(write());
        assertThat(moeLayer.inputs().maxTokens()).isEqualTo(3);
        assertThat(moeLayer.experts().apply(3, new float[] {1, 2})).containsExactly(1, 2);
    }

    @Test
    void theGateIsTheFirstHalfOfGateUp() {
        HostTensor gateUp = HostTensor.zeros(DataType.FP32, 4, 2, 8);
        gateUp.row(2).setFloat(0, 2);
        gateUp.row(3).setFloat(0, 3);
        HostTensor down = HostTensor.zeros(DataType.FP32, 4, 8, 1);
        down.setFloat(8 + 5, 10);
        tensors.putAll(Map.of("experts.gate_up_proj", gateUp, "experts.down_proj", down));
        float[] output = LayerFile.read(write()).experts().apply(1, new float[] {1, 0, 0, 0, 0, 0, 0, 0});
        // silu(2) is 1.761594.
        assertThat(output).containsExactly(new float[] {0, 0, 0, 0, 0, 10 * 3 * 1.761594f, 0, 0}, within(1e-4f));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            rank1.x              | BF16     | 3 9   | make it BF16 [any, 8]
            rank1.x              | FP32     | 3 8   | make it BF16 [any, 8]
            rank0.x              | FP8_E4M3 | 0 8   | make it BF16 or FP16 or FP32
            rank0.x              | BF16     | 0 0   | [any, 1 or more]
            rank1.x              | BF16     | 24    | is BF16 [24]
            rank1.topk_idx       | INT64    | 4 2   | [3, 2]
            rank1.topk_idx       | FP32     | 3 2   | make it INT32 or INT64
            rank1.topk_weights   | FP32     | 3 1   | [3, 2]
            rank2.x              | BF16     | 1 8   | left out of a layer of 2 ranks
            experts.scale        | FP32     | 5     | [4]
            experts.scales       | FP32     | 4     | remove or rename it
            experts.gate_up_proj | FP32     | 4 2 8 | no tensor 'experts.down_proj'
            experts.down_proj    | FP32     | 4 8 1 | no tensor 'experts.gate_up_proj'
            """)
    void aTensorThatDoesNotFitIsExplained(String name, DataType type, String shape, String words) {
        long[] sizes =
                Arrays.stream(shape.split(" ")).mapToLong(Long::parseLong).toArray();
        tensors.put(name, HostTensor.zeros(type, sizes));
        assertRejected(words);
    }

    @ParameterizedTest
    @CsvSource({"ranks, , 'ranks'' is missing'", "ranks, 0, from 1 to", "experts, many, many", "ranks, 3, rank2.x"})
    void badMetadataIsExplained(String key, String value, String words) {
        metadata.compute(key, (unused, old) -> value);
        assertRejected(words);
    }

    @Test
    void aDamagedFileIsReadOrRejectedAndNeverHoldsMoreThanItsSize() throws IOException {
        tensors.put("experts.scale", HostTensor.zeros(DataType.FP32, 4));
        Path file = write();
        byte[] valid = Files.readAllBytes(file);
        Random random = new Random(1);
        int rejected = 0;
        int tries = 4000;
        for (int i = 0; i < tries; i++) {
            byte[] damaged = damage(valid, random);
            Files.write(file, damaged);
            try {
                assertThat(LayerFile.read(file).inputs().parts().stream()
                                .mapToInt(rankInputs ->
                                        rankInputs.tokens().bytes().remaining())
                                .sum())
                        .isLessThan(damaged.length);
            } catch (BadInputException e) {
                assertThat(e).hasMessageContaining(file.toString());
                rejected++;
            }
        }
        assertThat(rejected).isBetween(tries / 2, tries - 1);
    }

    /** Cuts or lengthens a file, overwrites a few of its bytes, or replaces a value in its header. */
    private static byte[] damage(byte[] valid, Random random) {
        int kind = random.nextInt(4);
        if (kind == 0) {
            return Arrays.copyOf(valid, random.nextInt(valid.length + 16));
        }
        if (kind == 1) {
            byte[] damaged = valid.clone();
            random.ints(1 + random.nextInt(3), 0, valid.length).forEach(at -> damaged[at] = (byte) random.nextInt());
            return damaged;
        }
        int length = ByteBuffer.wrap(valid).order(ByteOrder.LITTLE_ENDIAN).getInt();
        String header = new String(valid, 8, length, StandardCharsets.UTF_8);
        List<MatchResult> values =
                Pattern.compile("\"[^\"]*\"|\\d+").matcher(header).results().toList();
        MatchResult value = values.get(random.nextInt(values.size()));
        byte[] changed = (header.substring(0, value.start())
                        + ODD_VALUES.get(random.nextInt(ODD_VALUES.size()))
                        + header.substring(value.end()))
                .getBytes(StandardCharsets.UTF_8);
        return ByteBuffer.allocate(valid.length - length + changed.length)
                .order(ByteOrder.LITTLE_ENDIAN)
                .putLong(changed.length)
                .put(changed)
                .put(valid, 8 + length, valid.length - 8 - length)
                .array();
    }

    private Path write() {
        Path file = folder.resolve("layer.safetensors");
        SafetensorsWriter.write(file, metadata, tensors);
        return file;
    }

    private void assertRejected(String words) {
        assertThatExceptionOfType(BadInputException.class)
                .isThrownBy(() -> LayerFile.read(write()))
                .withMessageContainingAll("layer.safetensors", words);
    }
}
