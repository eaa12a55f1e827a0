package io.ep4j.internal.config;

import io.ep4j.BadConfigException;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.Reader;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.List;
import org.apache.commons.io.IOUtils;
import org.apache.commons.io.input.XmlStreamReader;

/** Reads text files that people have saved from an editor or a terminal, with limits on their size. */
public final class TextFiles {
    private static final int MAX_BYTES = 16 << 20;
    private static final int MAX_LINES = 100_000;

    private TextFiles() {}

    /** Returns a file's lines. The file is read as UTF-8 unless a byte order mark says otherwise. */
    public static List<String> lines(Path file) {
        try (InputStream in = Files.newInputStream(file)) {
            return lines(in, file.toString());
        } catch (NoSuchFileException e) {
            throw new BadConfigException(file + " does not exist; check the path", e);
        } catch (IOException e) {
            throw new BadConfigException("cannot read " + file + ": " + e, e);
        }
    }

    /**
     * Returns a stream's lines in the same way, and leaves the stream open. Messages call the stream by {@code name}.
     */
    public static List<String> lines(InputStream in, String name) throws IOException {
        byte[] bytes = in.readNBytes(MAX_BYTES + 1);
        if (bytes.length > MAX_BYTES) {
            throw new BadConfigException(name + " is over 16 MiB; pass only the text that ep4j should read");
        }
        // Despite its name, this reader serves for any text: it detects the encoding from a byte order mark.
        try (Reader reader = XmlStreamReader.builder()
                .setInputStream(new ByteArrayInputStream(bytes))
                .get()) {
            String text = IOUtils.toString(reader);
            if (text.indexOf('\0') >= 0) {
                throw new BadConfigException(name + " holds NUL bytes; save it as plain text in UTF-8");
            }
            // The number of lines has its own limit, because a line of one byte takes about fifty bytes in a list.
            List<String> lines = text.lines().limit(MAX_LINES + 1).toList();
            if (lines.size() > MAX_LINES) {
                throw new BadConfigException(
                        name + " has over " + MAX_LINES + " lines; pass only the text that ep4j should read");
            }
            return lines;
        }
    }
}
