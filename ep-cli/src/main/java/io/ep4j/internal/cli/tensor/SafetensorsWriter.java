package io.ep4j.internal.cli.tensor;

import io.ep4j.EpException;
import io.ep4j.internal.cli.common.BadInputException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;

/** Writes safetensors files. */
public final class SafetensorsWriter {
    private SafetensorsWriter() {}

    /**
     * Throws {@link BadInputException} if a file clearly cannot be written, so that a command can fail before doing any
     * work.
     */
    public static void requireWritable(Path file) {
        Path folder = file.toAbsolutePath().getParent();
        if (folder == null || Files.isDirectory(file)) {
            throw new BadInputException("cannot write " + file + ": it is a folder; name a file");
        }
        if (!Files.isDirectory(folder)) {
            throw new BadInputException("cannot write " + file + ": there is no folder " + folder + "; make it first");
        }
        if (!Files.isWritable(Files.exists(file) ? file : folder)) {
            throw new BadInputException("cannot write " + file + ": permission denied; name another file");
        }
    }

    /** Writes a file. An existing file is replaced only when the new file is complete. */
    public static void write(Path file, Map<String, String> metadata, Map<String, HostTensor> tensors) {
        try {
            if (Files.exists(file) && !Files.isRegularFile(file)) {
                // A pipe or a device is written to, never replaced.
                writeTo(file, metadata, tensors);
                return;
            }
            Path target = Files.exists(file) ? file.toRealPath() : file;
            Path temporary = target.resolveSibling(".ep-" + UUID.randomUUID());
            try {
                writeTo(temporary, metadata, tensors);
                Files.move(temporary, target, StandardCopyOption.ATOMIC_MOVE);
            } finally {
                Files.deleteIfExists(temporary);
            }
        } catch (IOException e) {
            throw new EpException(
                    String.valueOf(BadInputException.cannot("write", file, e).getMessage()), e);
        }
    }

    private static void writeTo(Path file, Map<String, String> metadata, Map<String, HostTensor> tensors)
            throws IOException {
        SafetensorsHeader header = SafetensorsHeader.of(metadata, tensors);
        byte[] json = header.toJson().getBytes(StandardCharsets.UTF_8);
        int padded = (json.length + Long.BYTES - 1) / Long.BYTES * Long.BYTES;
        ByteBuffer start = ByteBuffer.allocate(Long.BYTES + padded).order(ByteOrder.LITTLE_ENDIAN);
        start.putLong(padded).put(json);
        while (start.hasRemaining()) {
            start.put((byte) ' ');
        }
        try (FileChannel channel = FileChannel.open(file, StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
            writeAll(channel, start.flip());
            for (String name : header.entries().keySet()) {
                writeAll(channel, Objects.requireNonNull(tensors.get(name)).bytes());
            }
        }
    }

    private static void writeAll(FileChannel channel, ByteBuffer bytes) throws IOException {
        while (bytes.hasRemaining()) {
            channel.write(bytes);
        }
    }
}
