package io.ep4j.internal.ibgda;

import com.typesafe.config.Config;
import io.ep4j.SetupException;
import io.ep4j.internal.text.Format;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Builds the drain's machine code for one NVSHMEM and GPU, once, and keeps it. */
final class DrainModule {
    private static final Logger LOG = LoggerFactory.getLogger(DrainModule.class);
    private static final List<String> SOURCES =
            List.of("drain.cu", "queues.cuh", "drain_arguments.h", "host_abi.h", "abi.h");

    /** Without NDEBUG, NVSHMEM traps on a failed request, which would ruin the application's context. */
    private static final List<String> FLAGS =
            List.of("-std=c++17", "-O3", "-rdc=true", "-cubin", "-DNDEBUG", "-DNVSHMEM_ENABLE_ALL_DEVICE_INLINING");

    private static final Duration BUILD_TIME = Duration.ofMinutes(4);
    private static final int LOG_TAIL = 1500;

    private final SearchPaths searchPaths;
    private final NvshmemInstallation nvshmem;
    private final String namedCompiler;
    private final Path cache;
    private final String prefix;

    DrainModule(SearchPaths searchPaths, NvshmemInstallation nvshmem, Config config) {
        this.searchPaths = searchPaths;
        this.nvshmem = nvshmem;
        namedCompiler = config.getString("ibgda.nvcc");
        String named = config.getString("ibgda.cache");
        cache = named.isEmpty()
                ? Stream.concat(
                                searchPaths.folders("XDG_CACHE_HOME"),
                                searchPaths.folders("HOME").map(home -> home.resolve(".cache")))
                        .findFirst()
                        .orElse(Path.of(System.getProperty("user.home"), ".cache"))
                        .resolve("ep4j")
                : Path.of(named).toAbsolutePath();
        prefix = "drain-" + digest() + "-nvshmem-" + nvshmem.version() + "-sm_";
    }

    /** Throws a {@link UnavailableException} unless a module has been built, for whichever GPU, or could be. */
    void requireObtainable() {
        if (SearchPaths.entries(cache, Pattern.quote(prefix) + "\\d+\\.cubin").isEmpty()) {
            compiler();
        }
    }

    Path file(int computeCapability) {
        return cache.resolve(prefix + computeCapability + ".cubin");
    }

    /** Returns the module, building it if need be. The processes that share a cache take turns, so one builds. */
    byte[] obtain(int computeCapability) {
        Path module = file(computeCapability);
        try {
            if (!Files.exists(module)) {
                Path nvcc = compiler();
                Files.createDirectories(cache);
                try (FileChannel turn = FileChannel.open(
                        cache.resolve("drain.lock"), StandardOpenOption.CREATE, StandardOpenOption.WRITE)) {
                    awaitTurn(turn);
                    if (!Files.exists(module)) {
                        build(nvcc, computeCapability, module);
                    }
                }
            }
            return Files.readAllBytes(module);
        } catch (IOException e) {
            throw new SetupException(
                    "the drain module cannot be built in " + cache + " (" + Format.messageOf(e)
                            + "); set ibgda.cache to a folder that can be written",
                    e);
        }
    }

    /** The lock only saves work: the result is moved into place whole, so going on without it is safe. */
    private static void awaitTurn(FileChannel turn) {
        long deadline = System.nanoTime() + BUILD_TIME.toNanos();
        try {
            while (turn.tryLock() == null && System.nanoTime() - deadline < 0) {
                LockSupport.parkNanos(Duration.ofMillis(100).toNanos());
            }
        } catch (IOException e) {
            LOG.debug("the cache's file system has no locks", e);
        }
    }

    private Path compiler() {
        String ahead = ", or build the module on another machine and set ibgda.cache";
        if (!nvshmem.hasHeaders()) {
            throw new UnavailableException(
                    "NVSHMEM's headers, which the drain module is built from, are not in " + nvshmem.include(),
                    "install its development package" + ahead);
        }
        if (Stream.concat(searchPaths.folders("CPATH"), searchPaths.system("usr/include", "usr/local/include"))
                .noneMatch(folder -> Files.exists(folder.resolve("infiniband/mlx5dv.h")))) {
            throw new UnavailableException(
                    "infiniband/mlx5dv.h, which the drain module is built from, is missing",
                    "install libibverbs-dev or rdma-core-devel" + ahead);
        }
        Stream<Path> candidates = namedCompiler.isEmpty()
                ? Stream.of(
                                searchPaths.folders("PATH"),
                                searchPaths.folders("CUDA_HOME").map(home -> home.resolve("bin")),
                                searchPaths.system("usr/local/cuda/bin"))
                        .flatMap(Function.identity())
                        .map(bin -> bin.resolve("nvcc"))
                : Stream.of(Path.of(namedCompiler).toAbsolutePath());
        return candidates
                .filter(Files::isExecutable)
                .findFirst()
                .orElseThrow(() -> new UnavailableException(
                        "there is no " + (namedCompiler.isEmpty() ? "nvcc" : namedCompiler)
                                + " to build the drain module with",
                        "install the CUDA toolkit, or set ibgda.nvcc" + ahead));
    }

    private void build(Path nvcc, int computeCapability, Path module) throws IOException {
        LOG.info("Building {}, once", module);
        Path work = Files.createTempDirectory(cache, "build");
        try {
            for (String name : SOURCES) {
                Files.write(work.resolve(name), source(name));
            }
            String arch = "-arch=sm_" + computeCapability;
            List<String> compile = new ArrayList<>(List.of(nvcc.toString(), arch));
            compile.addAll(FLAGS);
            compile.addAll(List.of("-I", nvshmem.include().toAbsolutePath().toString()));
            compile.addAll(List.of("drain.cu", "-o", "part.cubin"));
            run(work, compile);
            run(work, List.of(nvcc.toString(), arch, "-dlink", "-cubin", "part.cubin", "-o", "whole.cubin"));
            Files.move(work.resolve("whole.cubin"), module, StandardCopyOption.ATOMIC_MOVE);
        } finally {
            for (Path file : SearchPaths.entries(work, ".*")) {
                Files.delete(file);
            }
            Files.delete(work);
        }
    }

    private static void run(Path work, List<String> command) throws IOException {
        Path log = work.resolve("log");
        Process process = new ProcessBuilder(command)
                .directory(work.toFile())
                .redirectErrorStream(true)
                .redirectOutput(log.toFile())
                .start();
        try {
            if (!process.waitFor(BUILD_TIME.toSeconds(), TimeUnit.SECONDS)) {
                throw new SetupException(command.get(0) + " is still running after " + Format.duration(BUILD_TIME));
            }
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            throw new SetupException("interrupted while building the drain module", e);
        } finally {
            process.descendants().forEach(ProcessHandle::destroyForcibly);
            process.destroyForcibly();
        }
        if (process.exitValue() != 0) {
            String text = new String(Files.readAllBytes(log), StandardCharsets.UTF_8).strip();
            throw new SetupException(
                    String.join(" ", command) + " failed:\n" + text.substring(Math.max(0, text.length() - LOG_TAIL)));
        }
    }

    private static byte[] source(String name) {
        try (InputStream in = Objects.requireNonNull(DrainModule.class.getResourceAsStream("module/" + name), name)) {
            return in.readAllBytes();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private static String digest() {
        try {
            MessageDigest digest = MessageDigest.getInstance("SHA-256");
            SOURCES.forEach(name -> digest.update(source(name)));
            return HexFormat.of().formatHex(digest.digest(FLAGS.toString().getBytes(StandardCharsets.UTF_8)), 0, 8);
        } catch (NoSuchAlgorithmException e) {
            throw new IllegalStateException("every JDK has SHA-256", e);
        }
    }
}
