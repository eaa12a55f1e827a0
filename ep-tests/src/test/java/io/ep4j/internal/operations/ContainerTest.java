package io.ep4j.internal.operations;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.cli.Main;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.programs.Programs;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Runs {@code ep} in Linux namespaces that imitate a container, with a {@code /dev/shm} of 64 MB. */
class ContainerTest {
    private static final String SCRIPT = "ep-tests/src/test/resources/container";
    private static final String BENCH = "bench --device cpu --spawn processes --hidden 2048 --tokens 2048 ";

    @TempDir
    Path folder;

    @BeforeEach
    void requireNamespaces() throws Exception {
        Programs.require(folder, "the sources, root, iproute2 and overlay mounts", "bash " + SCRIPT + " run true");
    }

    /** The job uses every kind of resource: shared windows, the Unix socket that hands them out, and a network. */
    @Test
    void nothingStaysBehindAfterKill9() throws Exception {
        String output = ep("kill", BENCH + "--nodes 2,1 --set proxy.transport=shm --steps 1000000")
                .output();
        assertThat(output).containsPattern("while running: 4 processes, [1-9]\\d* sockets, \\d{3,} MiB shared");
        assertThat(output).endsWith("left behind:\n");
    }

    @Test
    void windowsMayBeLargerThanDevShm() throws Exception {
        Programs.ProcessResult processResult = ep("run", BENCH + "--ranks 2 --steps 1 --warm-up 1");
        assertThat(processResult.status()).as(processResult.output()).isZero();
        assertThat(processResult.output()).endsWith("left behind:\n");
    }

    /** One rank's windows would fit in the memory, but the windows of all ranks do not. */
    @Test
    void tooLittleMemoryForAllRanksIsRejectedAtOpen() throws Exception {
        Programs.ProcessResult processResult = ep("short", "bench --device cpu --ranks 8 --hidden 2048 --tokens 1024");
        assertThat(processResult.status()).as(processResult.output()).isEqualTo(ExitStatus.FAILED);
        assertThat(processResult.output())
                .contains("will not fit", "ranks 0-7", "(192.0 MiB) free", "largest maxTokens");
    }

    private Programs.ProcessResult ep(String mode, String arguments) throws Exception {
        List<String> command = new ArrayList<>(List.of("bash", SCRIPT, mode));
        command.addAll(Programs.java(Programs.CLASS_PATH));
        command.addAll(List.of("-Duser.home=/run/home", Main.class.getName()));
        command.addAll(List.of(arguments.split(" ")));
        return Programs.run(folder, Duration.ofMinutes(2), command);
    }
}
