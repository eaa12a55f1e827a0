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

/** Reads what people saved from an editor or a terminal. */
public final class TextFiles {
    private static final int MOST_BYTES = 16 << 20;
    private static final int MOST_LINES = 100_000;

    private TextFiles() {}

    /** Returns a file's lines. It is UTF-8 unless a byte order mark says otherwise. */
    public static List<String> lines(Path file) {
        try (InputStream in = Files.newInputStream(file)) {
            return lines(in, file.toString());
        } catch (NoSuchFileException e) {
            throw new BadConfigException(file + " does not exist; check the path", e);
        } catch (IOException e) {
            throw new BadConfigException("cannot read " + file + ": " + e, e);
        }
    }

    /** Does the same for a stream, which stays open. */
    public static List<String> lines(InputStream in, String name) throws IOException {
        byte[] bytes = in.readNBytes(MOST_BYTES + 1);
        if (bytes.length > MOST_BYTES) {
            throw new BadConfigException(name + " is over 16 MiB; pass only the text that ep4j should read");
        }
        try (Reader reader = XmlStreamReader.builder()
                .setInputStream(new ByteArrayInputStream(bytes))
                .get()) {
            String text = IOUtils.toString(reader);
            if (text.indexOf('\0') >= 0) {
                throw new BadConfigException(name + " holds NUL bytes; save it as plain text in UTF-8");
            }
            // A line can be a byte long and take fifty in a list.
            List<String> lines = text.lines().limit(MOST_LINES + 1).toList();
            if (lines.size() > MOST_LINES) {
                throw new BadConfigException(
                        name + " has over " + MOST_LINES + " lines; pass only the text that ep4j should read");
            }
            return lines;
        }
    }
}
