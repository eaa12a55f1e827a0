package io.ep4j.internal.cli.tensor;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import io.ep4j.DataType;
import io.ep4j.internal.cli.common.BadInputException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class SafetensorsTest {
    @TempDir
    Path folder;

    @Test
    void everyTypeComesBackAsWrittenAndAligned() throws IOException {
        Map<String, HostTensor> tensors = new HashMap<>();
        tensors.put("empty", HostTensor.zeros(DataType.BF16, 0, 7));
        for (DataType type : DataType.values()) {
            byte[] bytes = new byte[15 * type.bytes()];
            new Random(1).nextBytes(bytes);
            HostTensor tensor = HostTensor.zeros(type, 3, 5);
            tensor.bytes().put(bytes);
            tensors.put("größe \"" + type + "\"", tensor);
        }
        Path file = folder.resolve("file");
        SafetensorsWriter.write(file, Map.of("clé", "値"), tensors);
        try (SafetensorsReader reader = SafetensorsReader.open(file)) {
            assertThat(reader.header().metadata()).isEqualTo(Map.of("clé", "値"));
            assertThat(reader.header().entries()).containsOnlyKeys(tensors.keySet());
            long dataStart = Files.size(file) - reader.header().dataBytes();
            tensors.forEach((name, tensor) -> {
                assertThat(reader.read(name)).hasToString(tensor.toString());
                assertThat(reader.read(name).bytes()).isEqualTo(tensor.bytes());
                assertThat((dataStart + reader.entry(name).begin())
                                % tensor.type().bytes())
                        .isZero();
            });
        }
        assertThat(folder.toFile().list()).containsExactly("file");
    }

    @Test
    void writingThroughALinkKeepsTheLink() throws IOException {
        Path target = Files.writeString(folder.resolve("target"), "old");
        Path link = Files.createSymbolicLink(folder.resolve("link"), target);
        SafetensorsWriter.write(link, Map.of(), Map.of("a", HostTensor.ofLongs(7)));
        assertThat(link).isSymbolicLink();
        try (SafetensorsReader reader = SafetensorsReader.open(target)) {
            assertThat(reader.read("a").longs()).containsExactly(7);
        }
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '`', textBlock = """
            {'a':{'dtype':'F32','shape':[2],'data_offsets':[0,8]}}                     | 4 | describes 8 bytes of data, but 4
            {'a':{'dtype':'F32','shape':[1],'data_offsets':[0,4]}}                     | 9 | describes 4 bytes of data, but 9
            {'a':{'dtype':'F32','shape':[3],'data_offsets':[0,8]}}                     | 8 | does not fit its 8 bytes
            {'a':{'dtype':'U8','shape':[4294967296,4294967296],'data_offsets':[0,0]}}  | 0 | does not fit its 0 bytes
            {'a':{'dtype':'U8','shape':[1000000000],'data_offsets':[0,1000000000]}}    | 0 | describes 1000000000 bytes
            {'a':{'dtype':'U8','shape':[-1],'data_offsets':[0,0]}}                     | 0 | needs a shape
            {'a':{'dtype':'U8','shape':[1.5],'data_offsets':[0,1]}}                    | 1 | needs a shape
            {'a':{'dtype':'U8','shape':[1],'data_offsets':[1,0]}}                      | 1 | not a start and an end
            {'a':{'dtype':'U8','shape':[1],'data_offsets':[1,2]}}                      | 2 | starts at offset 1
            {'a':{'shape':[1],'data_offsets':[0,1]}}                                   | 1 | has no dtype
            {'a':{'dtype':'U8','shape':[0],'data_offsets':[0,0]},'a':{}}               | 0 | Duplicate
            {'__metadata__':{'ranks':2}}                                               | 0 | not a string
            {} {}                                                                      | 0 | not JSON
            []                                                                         | 0 | not a JSON object
            ``                                                                         | 0 | not a JSON object
            """)
    void aBadHeaderIsExplained(String header, int dataBytes, String cause) throws IOException {
        assertRejected(file(header.replace('\'', '"').getBytes(StandardCharsets.UTF_8), dataBytes), cause);
    }

    @Test
    void aFileThatIsNotSafetensorsIsExplained() throws IOException {
        assertRejected(folder.resolve("absent"), "no such file");
        assertRejected(folder, "not a regular file");
        assertRejected(Files.writeString(folder.resolve("short"), "abc"), "only 3 bytes");
        assertRejected(Files.writeString(folder.resolve("text"), "version https://example.org/lfs"), "claims a header");
        assertRejected(file(new byte[] {'{', (byte) 0xff, '}'}, 0), "not UTF-8");
        assertRejected(file("[".repeat(100_000).getBytes(StandardCharsets.UTF_8), 0), "not JSON");
    }

    @Test
    void aTypeThatEpLacksMattersOnlyWhenItIsRead() throws IOException {
        byte[] header =
                "{\"a\":{\"dtype\":\"F64\",\"shape\":[1],\"data_offsets\":[0,8]}}".getBytes(StandardCharsets.UTF_8);
        try (SafetensorsReader reader = SafetensorsReader.open(file(header, 8))) {
            assertThatExceptionOfType(BadInputException.class)
                    .isThrownBy(() -> reader.read("a"))
                    .withMessageContaining("F64");
        }
    }

    private Path file(byte[] header, int dataBytes) throws IOException {
        ByteBuffer bytes = ByteBuffer.allocate(8 + header.length + dataBytes).order(ByteOrder.LITTLE_ENDIAN);
        return Files.write(
                folder.resolve("file"), bytes.putLong(header.length).put(header).array());
    }

    private static void assertRejected(Path file, String cause) {
        assertThatExceptionOfType(BadInputException.class)
                .isThrownBy(() -> SafetensorsReader.open(file))
                .withMessageContainingAll(file.toString(), cause);
    }
}
