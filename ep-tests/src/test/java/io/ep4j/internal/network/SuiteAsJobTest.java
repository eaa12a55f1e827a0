package io.ep4j.internal.network;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.programs.Programs;
import io.ep4j.spi.Backend;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The mode in which the contract suite reaches IBGDA, here on CPUs and a {@link StreamDrainedProxy} over tcp. */
class SuiteAsJobTest {
    @TempDir
    Path folder;

    @BeforeEach
    void registerTheBackend() throws IOException {
        Path services = Files.createDirectories(folder.resolve("META-INF/services"));
        Files.writeString(services.resolve(Backend.class.getName()), StreamDrainedProxy.class.getName());
    }

    /** A test that reads another rank's objects would fail here. The two that take gigabytes are left out. */
    @Test
    void everyTestPassesOrSaysWhichJobItNeeds() throws Exception {
        String output = run(0, "(?!LargeOffsets).*");
        assertThat(output).contains(StreamDrainedProxy.NOTICE);
        assertThat(output.lines().filter(line -> line.startsWith("PASSED"))).hasSizeGreaterThan(110);
        assertThat(output.lines().filter(line -> line.startsWith("SKIPPED")))
                .anyMatch(line -> line.endsWith("threeRanks on cpu-portable/proxy/tcp/1+1: it needs a job of 3"))
                .allMatch(line -> line.contains("it needs a job of") || line.contains("must be threads"));
    }

    @Test
    void aTestThatOverrunsStopsTheJobAndTheNextStartGoesOnAfterIt() throws Exception {
        assertThat(run(4, "NetworkTest", "-Dcontract.test-seconds=0")).containsPattern("FAILED .* #1 NetworkTest");
        assertThat(folder.resolve("progress-0")).hasContent("1");
        assertThat(run(0, "NetworkTest")).containsPattern("PASSED .* #2 ").doesNotContain(" #1 ");
        assertThat(folder.resolve("progress-0")).doesNotExist();
    }

    /** Runs a job of two processes, and returns the output of rank 0, which must end with this status. */
    private String run(int status, String classes, String... properties) throws Exception {
        int port = freePort();
        ExecutorService threads = Executors.newCachedThreadPool();
        try {
            List<Future<Programs.ProcessResult>> ranks =
                    threads.invokeAll(List.of(rank(0, port, classes, properties), rank(1, port, classes, properties)));
            Programs.ProcessResult first = ranks.get(0).get();
            Programs.ProcessResult second = ranks.get(1).get();
            assertThat(first.status()).as(first.output()).isEqualTo(status);
            // Rank 0 may stop before rank 1 has begun the test.
            assertThat(second.status() == 0).as(second.output()).isEqualTo(status == 0);
            return first.output();
        } finally {
            threads.shutdownNow();
        }
    }

    private Callable<Programs.ProcessResult> rank(int rank, int port, String classes, String... properties) {
        List<String> command = new ArrayList<>(
                List.of("env", "EP4J_RANKS=2", "EP4J_RANK=" + rank, "EP4J_COORDINATOR=127.0.0.1:" + port));
        command.addAll(Programs.java(folder + ":" + Programs.CLASS_PATH));
        command.addAll(List.of(properties));
        command.addAll(List.of(
                "-Dcontract.job=1+1",
                "-Dcontract.brief=true",
                "-Dcontract.progress=" + folder.resolve("progress-" + rank),
                "-Dcontract.transports=tcp",
                "-Dcontract.targets=cpu-portable/proxy",
                "org.junit.platform.console.ConsoleLauncher",
                "execute",
                "--select-package=io.ep4j.internal.contract",
                "--include-classname=.*\\.contract\\." + classes,
                "--include-engine=junit-jupiter",
                "--disable-ansi-colors",
                "--details=none",
                "--fail-if-no-tests"));
        return () -> Programs.run(folder, Duration.ofMinutes(4), command);
    }

    private static int freePort() throws IOException {
        try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            return socket.getLocalPort();
        }
    }
}
