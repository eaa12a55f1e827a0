package io.ep4j.internal.network;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.programs.Programs;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The mode in which the contract suite reaches IBGDA, here on CPUs and tcp. */
class SuiteAsJobTest {
    @TempDir
    Path folder;

    @Test
    void everyRankRunsTheTestsAndSkipsTheSameOnes() throws Exception {
        int port = freePort();
        ExecutorService threads = Executors.newCachedThreadPool();
        try {
            for (Future<Programs.Outcome> rank : threads.invokeAll(List.of(rank(0, port), rank(1, port)))) {
                Programs.Outcome outcome = rank.get();
                assertThat(outcome.status()).as(outcome.output()).isZero();
                assertThat(outcome.output())
                        .contains(
                                "cpu-portable/proxy/tcp/1+1 [OK]", "[A] it needs 3 ranks", "[A] it looks at rank 0's");
            }
        } finally {
            threads.shutdownNow();
        }
    }

    private Callable<Programs.Outcome> rank(int rank, int port) {
        List<String> command = new ArrayList<>(
                List.of("env", "EP4J_RANKS=2", "EP4J_RANK=" + rank, "EP4J_COORDINATOR=127.0.0.1:" + port));
        command.addAll(Programs.java(Programs.CLASS_PATH));
        command.addAll(List.of(
                "-Dcontract.job=1+1",
                "-Dcontract.transports=tcp",
                "-Dcontract.targets=cpu-portable/proxy",
                "org.junit.platform.console.ConsoleLauncher",
                "execute",
                "--select-package=io.ep4j.internal.contract",
                "--include-classname=.*\\.(Channels|Network|OwnShare)Test",
                "--disable-ansi-colors",
                "--details=tree",
                "--details-theme=ascii",
                "--fail-if-no-tests"));
        return () -> Programs.run(folder, Duration.ofMinutes(2), command);
    }

    private static int freePort() throws IOException {
        try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            return socket.getLocalPort();
        }
    }
}
