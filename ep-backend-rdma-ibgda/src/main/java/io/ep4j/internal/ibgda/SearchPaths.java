package io.ep4j.internal.ibgda;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/**
 * The files and variables that the probe looks at, so that tests can stand in for a machine.
 *
 * @param root the folder that holds {@code usr} and {@code opt}
 */
record SearchPaths(Path root, Map<String, String> environment) {
    static SearchPaths current() {
        return new SearchPaths(Path.of("/"), System.getenv());
    }

    String variable(String name) {
        return environment.getOrDefault(name, "");
    }

    /** Returns the folders that a variable lists, as PATH does. */
    Stream<Path> folders(String name) {
        return Arrays.stream(variable(name).split(":"))
                .filter(folder -> !folder.isEmpty())
                .map(folder -> Path.of(folder).toAbsolutePath());
    }

    Stream<Path> system(String... folders) {
        return Arrays.stream(folders).map(root::resolve);
    }

    /** Returns the entries of a folder whose names match, last name first; none if it cannot be read. */
    static List<Path> entries(Path folder, String pattern) {
        try (Stream<Path> all = Files.list(folder)) {
            return all.filter(entry -> entry.getFileName().toString().matches(pattern))
                    .sorted((one, other) -> other.compareTo(one))
                    .toList();
        } catch (IOException | UncheckedIOException e) {
            return List.of();
        }
    }
}
