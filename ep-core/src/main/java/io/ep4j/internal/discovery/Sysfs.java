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

/** Reads the kernel's files. Many are absent, or fail to read by design, so failure is an empty answer. */
final class Sysfs {
    private Sysfs() {}

    static String text(Path file) {
        try {
            return new String(Files.readAllBytes(file), StandardCharsets.UTF_8).strip();
        } catch (IOException e) {
            return "";
        }
    }

    /** Returns the first group of a pattern's first match in a file, whose lines {@code ^} and {@code $} match. */
    static String find(Path file, String pattern) {
        Matcher match = Pattern.compile(pattern, Pattern.MULTILINE).matcher(text(file));
        return match.find() ? match.group(1) : "";
    }

    static long number(String text, long otherwise) {
        return text.matches("-?\\d{1,18}") ? Long.parseLong(text) : otherwise;
    }

    /** Returns a folder's names, with {@code mlx5_2} before {@code mlx5_10}. */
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

    /** Returns what a symbolic link holds. */
    static String link(Path link) {
        try {
            return Files.readSymbolicLink(link).toString();
        } catch (IOException e) {
            return "";
        }
    }

    /** Returns the last name in a symbolic link, such as a device's driver. */
    static String linkName(Path link) {
        String target = link(link);
        return target.substring(target.lastIndexOf('/') + 1);
    }
}
