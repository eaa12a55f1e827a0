package io.ep4j.internal.operations;

import io.ep4j.internal.cli.paste.PastedHost;
import io.ep4j.internal.cli.tensor.SafetensorsReader;
import io.ep4j.internal.cluster.Host;
import io.ep4j.internal.config.TextFiles;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;

/** Builds input files for {@code ep}, and parses them with the same code as {@code ep} does. */
final class SampleFiles {
    private SampleFiles() {}

    static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    static Host readPaste(byte[] text) throws IOException {
        return new PastedHost()
                .add("paste", TextFiles.lines(new ByteArrayInputStream(text), "paste"))
                .host();
    }

    static byte[] safetensors(byte[] header, int dataBytes) {
        return ByteBuffer.allocate(Long.BYTES + header.length + dataBytes)
                .order(ByteOrder.LITTLE_ENDIAN)
                .putLong(header.length)
                .put(header)
                .array();
    }

    static void readTensors(Path file, byte[] bytes) throws IOException {
        try (SafetensorsReader reader = SafetensorsReader.open(Files.write(file, bytes))) {
            reader.header().entries().keySet().forEach(reader::read);
        }
    }
}
