package io.ep4j.internal.cli.tensor;

import io.ep4j.internal.cli.common.BadInputException;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;

/**
 * An open safetensors file, whose tensors are read on demand. Whatever the header says, the reader never allocates more
 * memory for tensors than the file's size. Any defect in the file causes a {@link BadInputException} that names the
 * file.
 */
public final class SafetensorsReader implements AutoCloseable {
    /**
     * This is enough for over a hundred thousand tensors. There is a limit because a parsed header takes many times its
     * size.
     */
    private static final int MAX_HEADER_BYTES = 16 << 20;

    private final Path file;
    private final FileChannel channel;
    private final SafetensorsHeader header;
    private final long dataStart;

    private SafetensorsReader(Path file, FileChannel channel) throws IOException {
        this.file = file;
        this.channel = channel;
        long size = channel.size();
        if (size < Long.BYTES) {
            throw malformed("it has only " + size + " bytes");
        }
        long length = readAt(0, ByteBuffer.allocate(Long.BYTES).order(ByteOrder.LITTLE_ENDIAN))
                .getLong();
        if (length < 0 || length > Math.min(size - Long.BYTES, MAX_HEADER_BYTES)) {
            throw malformed("it claims a header of " + Long.toUnsignedString(length) + " bytes, but the file has "
                    + size + " and a header may have " + MAX_HEADER_BYTES);
        }
        dataStart = Long.BYTES + length;
        ByteBuffer json = readAt(Long.BYTES, ByteBuffer.allocate((int) length));
        try {
            header = SafetensorsHeader.parse(
                    StandardCharsets.UTF_8.newDecoder().decode(json).toString());
        } catch (CharacterCodingException e) {
            throw malformed("its header is not UTF-8");
        } catch (BadInputException e) {
            throw malformed(String.valueOf(e.getMessage()));
        }
        if (header.dataBytes() != size - dataStart) {
            throw malformed("its header describes " + header.dataBytes() + " bytes of data, but " + (size - dataStart)
                    + " follow it");
        }
    }

    public static SafetensorsReader open(Path file) {
        try {
            // Opening a pipe could block for ever, and the reader needs random access.
            if (!Files.readAttributes(file, BasicFileAttributes.class).isRegularFile()) {
                throw new BadInputException("cannot read " + file + ": it is not a regular file");
            }
            FileChannel channel = FileChannel.open(file);
            try {
                return new SafetensorsReader(file, channel);
            } catch (IOException | RuntimeException e) {
                channel.close();
                throw e;
            }
        } catch (IOException e) {
            throw BadInputException.cannot("read", file, e);
        }
    }

    public SafetensorsHeader header() {
        return header;
    }

    public boolean has(String name) {
        return header.entries().containsKey(name);
    }

    /** Returns the type and shape of a tensor that the file must have. */
    public SafetensorsHeader.Entry entry(String name) {
        SafetensorsHeader.Entry entry = header.entries().get(name);
        if (entry == null) {
            throw error("it has no tensor '" + name + "'; add one");
        }
        return entry;
    }

    public HostTensor read(String name) {
        SafetensorsHeader.Entry entry = entry(name);
        if (entry.type().isEmpty()) {
            throw error("tensor '" + name + "' is " + entry + ", a type that ep cannot read; convert it");
        }
        HostTensor tensor = entry.allocate();
        try {
            readAt(dataStart + entry.begin(), tensor.bytes());
        } catch (IOException e) {
            throw BadInputException.cannot("read", file, e);
        }
        return tensor;
    }

    /** Returns an error about this file's contents. */
    public BadInputException error(String causeAndFix) {
        return new BadInputException(file + ": " + causeAndFix);
    }

    @Override
    public void close() {
        try {
            channel.close();
        } catch (IOException e) {
            throw BadInputException.cannot("close", file, e);
        }
    }

    private BadInputException malformed(String cause) {
        return new BadInputException(
                file + " is not a valid safetensors file: " + cause + "; save or copy it again, in that format");
    }

    private ByteBuffer readAt(long offset, ByteBuffer buffer) throws IOException {
        while (buffer.hasRemaining()) {
            if (channel.read(buffer, offset + buffer.position()) < 0) {
                throw new EOFException("it was truncated while being read");
            }
        }
        return buffer.flip();
    }
}
