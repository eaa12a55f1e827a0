package io.ep4j.internal.ibgda;

import io.ep4j.internal.config.Variables;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/**
 * The file system root and the environment in which the backend searches for NVSHMEM and nvcc. Tests substitute their
 * own.
 *
 * @param root the folder that holds {@code usr} and {@code opt}
 */
record SearchPaths(Path root, Map<String, String> environment) {
    static SearchPaths current() {
        return new SearchPaths(Path.of("/"), Variables.current());
    }

    String variable(String name) {
        return environment.getOrDefault(name, "");
    }

    /** Returns the folders that an environment variable lists, separated by colons as in {@code PATH}. */
    Stream<Path> folders(String name) {
        return Arrays.stream(variable(name).split(":"))
                .filter(folder -> !folder.isEmpty())
                .map(folder -> Path.of(folder).toAbsolutePath());
    }

    Stream<Path> system(String... folders) {
        return Arrays.stream(folders).map(root::resolve);
    }

    /**
     * Returns the entries of a folder whose names match a regular expression, in descending order of name. A folder
     * that cannot be read has none.
     */
    static List<Path> entries(Path folder, String pattern) {
        try (Stream<Path> all = Files.list(folder)) {
            return all.filter(entry -> entry.getFileName().toString().matches(pattern))
                    .sorted(Comparator.reverseOrder())
                    .toList();
        } catch (IOException | UncheckedIOException e) {
            return List.of();
        }
    }
}
