package io.ep4j.internal.discovery;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/**
 * Reads the files of sysfs and procfs. Many of them are absent or unreadable by design, so every method returns an
 * empty or default value where reading fails.
 */
final class Sysfs {
    private Sysfs() {}

    static String text(Path file) {
        try {
            return new String(Files.readAllBytes(file), StandardCharsets.UTF_8).strip();
        } catch (IOException e) {
            return "";
        }
    }

    /**
     * Returns group 1 of a pattern's first match in a file. In the pattern, {@code ^} and {@code $} match at each line.
     */
    static String find(Path file, String pattern) {
        Matcher match = Pattern.compile(pattern, Pattern.MULTILINE).matcher(text(file));
        return match.find() ? match.group(1) : "";
    }

    /** Returns the number that a file holds. */
    static long number(Path file, long otherwise) {
        return findNumber(file, "(.+)", otherwise);
    }

    /** Returns the number that {@link #find} finds. A number of more than 18 digits counts as none. */
    static long findNumber(Path file, String pattern, long otherwise) {
        String text = find(file, pattern);
        return text.matches("-?\\d{1,18}") ? Long.parseLong(text) : otherwise;
    }

    /** Returns the names in a folder in natural order, so that {@code mlx5_2} comes before {@code mlx5_10}. */
    static List<String> list(Path folder) {
        try (Stream<Path> entries = Files.list(folder)) {
            return entries.map(entry -> entry.getFileName().toString())
                    .sorted(Comparator.<String, String>comparing(name -> name.replaceFirst("\\d+$", ""))
                            .thenComparingInt(String::length)
                            .thenComparing(Comparator.naturalOrder()))
                    .toList();
        } catch (IOException | UncheckedIOException e) {
            return List.of();
        }
    }

    /** Returns the last name in the target of a symbolic link, such as a device's driver or a namespace's id. */
    static String linkName(Path link) {
        try {
            return String.valueOf(Files.readSymbolicLink(link).getFileName());
        } catch (IOException e) {
            return "";
        }
    }
}
