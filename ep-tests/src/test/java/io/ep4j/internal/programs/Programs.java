package io.ep4j.internal.programs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** Runs external programs for tests, with the project's root as their working directory. */
public final class Programs {
    public static final Path ROOT = Path.of("..").toAbsolutePath().normalize();
    public static final String CLASS_PATH = System.getProperty("java.class.path");

    private Programs() {}

    /** An exit status, with standard output and error together. */
    public record ProcessResult(int status, String output) {}

    /** Returns the start of a command line for a JVM that starts quickly. */
    public static List<String> java(String classPath) {
        return List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1",
                "-XX:-UsePerfData",
                "-cp",
                classPath);
    }

    public static ProcessResult run(Path folder, Duration limit, List<String> command)
            throws IOException, InterruptedException {
        Path log = Files.createTempFile(folder, "output", ".log");
        Process process = new ProcessBuilder(command)
                .directory(ROOT.toFile())
                .redirectErrorStream(true)
                .redirectOutput(log.toFile())
                .start();
        try {
            boolean ended = process.waitFor(limit.toSeconds(), TimeUnit.SECONDS);
            assertThat(ended)
                    .as("ended within %s: %s", limit, Files.readString(log))
                    .isTrue();
            return new ProcessResult(process.exitValue(), Files.readString(log));
        } finally {
            process.descendants().forEach(ProcessHandle::destroyForcibly);
            process.destroyForcibly();
        }
    }

    /**
     * Runs a shell command that checks for a prerequisite. If the command fails, the test is skipped, or in CI fails.
     */
    public static void require(Path folder, String what, String check) throws IOException, InterruptedException {
        ProcessResult processResult = run(folder, Duration.ofSeconds(30), List.of("bash", "-c", check));
        String reason = "this test needs " + what + ": " + processResult.output();
        assumeTrue(processResult.status() == 0 || "true".equals(System.getenv("CI")), reason);
        assertThat(processResult.status()).as(reason).isZero();
    }
}
