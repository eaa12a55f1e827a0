package io.ep4j.internal.ibgda;

import com.typesafe.config.Config;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * An NVSHMEM on this machine, known from its files alone.
 *
 * @param include where its headers are, if it has them
 * @param version such as {@code 3.4.5}; empty if neither the headers nor the library's name tell
 */
record NvshmemInstallation(Path library, Path include, String version) {
    private static final String LIBRARY = "libnvshmem_host.so.3";
    private static final String HEADER = "non_abi/nvshmem_version.h";
    private static final Pattern HEADER_VERSION =
            Pattern.compile("#define NVSHMEM_VENDOR_(?:MAJOR|MINOR|PATCH)_VERSION\\s+(\\d+)");
    private static final Pattern FILE_VERSION = Pattern.compile("\\.so\\.(\\d+\\.\\d+\\.\\d+)$");

    /** The drain reads NVSHMEM's queues, whose layout is not promised from one release to the next. */
    private static final String KNOWN = "3\\.[45]\\.\\d+";

    private static final String INSTALL = "install NVSHMEM 3.4 or 3.5 (pip: nvidia-nvshmem-cu12 or -cu13; conda-forge:"
            + " libnvshmem-dev), and set NVSHMEM_HOME or ibgda.nvshmem-home if it is in an unusual place";

    /** Returns the one that is named, or else the first usable one in the usual places. Throws a {@link UnavailableException}. */
    static NvshmemInstallation find(SearchPaths searchPaths, Config config) {
        String key = config.getString("ibgda.nvshmem-home");
        String named = key.isEmpty() ? searchPaths.variable("NVSHMEM_HOME") : key;
        List<NvshmemInstallation> found = (named.isEmpty() ? usual(searchPaths) : under(Path.of(named)))
                .distinct()
                .toList();
        if (found.isEmpty()) {
            throw named.isEmpty()
                    ? new UnavailableException("NVSHMEM (" + LIBRARY + ") is not installed", INSTALL)
                    : new UnavailableException(
                            (key.isEmpty() ? "NVSHMEM_HOME" : "ibgda.nvshmem-home") + " is " + named
                                    + ", which has no lib/" + LIBRARY,
                            "name the folder that holds NVSHMEM's lib and include");
        }
        return found.stream()
                .filter(one -> one.version.matches(KNOWN))
                .findFirst()
                .orElseThrow(() -> found.get(0).unusable());
    }

    boolean hasHeaders() {
        return Files.isRegularFile(include.resolve(HEADER));
    }

    boolean hasIbgda() {
        return !SearchPaths.entries(library.resolveSibling(""), "nvshmem_transport_ibgda\\.so.*")
                .isEmpty();
    }

    private UnavailableException unusable() {
        return version.isEmpty()
                ? new UnavailableException(
                        library + " has no headers in " + include + ", so its version is unknown", INSTALL)
                : new UnavailableException(
                        library + " is NVSHMEM " + version + ", and ep4j knows 3.4 and 3.5", INSTALL);
    }

    private static Stream<NvshmemInstallation> usual(SearchPaths searchPaths) {
        Stream<Path> prefixes = Stream.concat(
                searchPaths.folders("CONDA_PREFIX"),
                searchPaths.system("usr/local/nvshmem", "opt/nvshmem", "usr/local", "usr"));
        return Stream.of(
                        prefixes.flatMap(NvshmemInstallation::under),
                        packaged(searchPaths),
                        wheels(searchPaths).flatMap(NvshmemInstallation::under))
                .flatMap(Function.identity());
    }

    /** NVIDIA's debs and rpms keep a folder for each CUDA. */
    private static Stream<NvshmemInstallation> packaged(SearchPaths searchPaths) {
        return searchPaths
                .system("usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "usr/lib64")
                .flatMap(lib -> SearchPaths.entries(lib.resolve("nvshmem"), "\\d+").stream())
                .flatMap(lib -> at(lib, searchPaths.root().resolve("usr/include/nvshmem_" + lib.getFileName())));
    }

    /** PyTorch depends on the wheel, so it is wherever a Python on the path keeps its packages. */
    private static Stream<Path> wheels(SearchPaths searchPaths) {
        Stream<Path> sites = Stream.of(
                        searchPaths.folders("VIRTUAL_ENV"),
                        searchPaths.folders("PATH").map(Path::getParent).filter(Objects::nonNull),
                        searchPaths.folders("HOME").map(home -> home.resolve(".local")),
                        searchPaths.system("usr/local", "usr"))
                .flatMap(Function.identity())
                .distinct()
                .flatMap(prefix -> SearchPaths.entries(prefix.resolve("lib"), "python3.*").stream())
                .flatMap(python -> Stream.of(python.resolve("site-packages"), python.resolve("dist-packages")));
        return Stream.concat(searchPaths.folders("PYTHONPATH"), sites).map(site -> site.resolve("nvidia/nvshmem"));
    }

    private static Stream<NvshmemInstallation> under(Path home) {
        return Stream.of("lib", "lib64").flatMap(lib -> at(home.resolve(lib), home.resolve("include")));
    }

    private static Stream<NvshmemInstallation> at(Path lib, Path include) {
        Path library = lib.resolve(LIBRARY);
        return Files.isRegularFile(library)
                ? Stream.of(new NvshmemInstallation(library, include, versionOf(library, include.resolve(HEADER))))
                : Stream.empty();
    }

    private static String versionOf(Path library, Path header) {
        try {
            if (Files.isRegularFile(header)) {
                return HEADER_VERSION
                        .matcher(Files.readString(header, StandardCharsets.ISO_8859_1))
                        .results()
                        .map(part -> part.group(1))
                        .collect(Collectors.joining("."));
            }
            Matcher name = FILE_VERSION.matcher(library.toRealPath().toString());
            return name.find() ? name.group(1) : "";
        } catch (IOException e) {
            return "";
        }
    }
}
