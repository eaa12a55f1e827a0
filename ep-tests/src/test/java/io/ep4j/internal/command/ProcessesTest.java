package io.ep4j.internal.command;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.cli.common.ExitStatus;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/** {@code ep} as a rank of a launcher's job, and as the parent of its own rank processes. */
@Timeout(120)
class ProcessesTest {
    private static final String ENDLESS = "bench --device cpu --spawn processes --hidden 512 --steps 1000000";

    private final List<ProcessHandle> started = new ArrayList<>();

    @TempDir
    Path folder;

    @AfterEach
    void stopWhatIsLeft() {
        started.forEach(ProcessHandle::destroyForcibly);
    }

    @Test
    void underALauncherRankZeroAloneWritesAndPrints() throws Exception {
        String port;
        try (ServerSocket free = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            port = Integer.toString(free.getLocalPort());
        }
        Path input = EpCommand.caseFile("two-ranks");
        List<Process> ranks = new ArrayList<>();
        for (String rank : List.of("0", "1")) {
            // Each rank has its own folder, to simulate hosts that share no file system.
            Path home = Files.createDirectory(folder.resolve(rank));
            ProcessBuilder builder = EpCommand.process(
                    "run --device cpu --path full --output out --set rendezvous.port=" + port, "--input", input);
            builder.environment()
                    .putAll(Map.of(
                            "RANK",
                            rank,
                            "LOCAL_RANK",
                            rank,
                            "WORLD_SIZE",
                            "2",
                            "LOCAL_WORLD_SIZE",
                            "2",
                            "MASTER_ADDR",
                            "127.0.0.1",
                            "MASTER_PORT",
                            port));
            ranks.add(start(builder.directory(home.toFile()), rank));
        }
        for (int rank = 0; rank < 2; rank++) {
            assertThat(exitOf(ranks.get(rank))).as(errors("" + rank)).isEqualTo(ExitStatus.DONE);
        }
        assertThat(folder.resolve("0.out")).content().contains("matches the reference");
        assertThat(folder.resolve("1.out")).isEmptyFile();
        assertThat(folder.resolve("1")).isEmptyDirectory();
        CasesTest.compare(
                new CasesTest.CaseRun(new CasesTest.Case("two-ranks", 2, ""), "cpu", "full", false, "token", false),
                input,
                folder.resolve("0/out"));
    }

    @Test
    void childrenEndWithTheirParentAndNeverShowTheSecret() throws Exception {
        Process parent = start(EpCommand.process(ENDLESS), "parent");
        List<ProcessHandle> children = childrenOf(parent);
        for (ProcessHandle child : children) {
            assertThat(proc(child, "cmdline")).doesNotContainIgnoringCase("secret=");
            assertThat(proc(child, "environ").contains("EP4J_SECRET=")).isTrue();
        }
        parent.destroyForcibly();
        for (ProcessHandle child : children) {
            while (isRunning(child)) {
                Thread.sleep(20);
            }
        }
    }

    @Test
    void aKilledChildEndsTheRestAndIsNamed() throws Exception {
        Process parent = start(EpCommand.process(ENDLESS), "parent");
        List<ProcessHandle> children = childrenOf(parent);
        for (ProcessHandle child : children) {
            if (proc(child, "cmdline").contains("rank=1")) {
                child.destroyForcibly();
            }
        }
        assertThat(exitOf(parent)).isEqualTo(ExitStatus.FAILED);
        assertThat(errors("parent")).contains("rank 1 was ended by signal 9");
        assertThat(children).noneMatch(ProcessesTest::isRunning);
    }

    private Process start(ProcessBuilder builder, String name) throws IOException {
        Process process = builder.redirectOutput(folder.resolve(name + ".out").toFile())
                .redirectError(folder.resolve(name + ".err").toFile())
                .start();
        started.add(process.toHandle());
        return process;
    }

    private String errors(String name) throws IOException {
        return Files.readString(folder.resolve(name + ".err"));
    }

    private static int exitOf(Process process) throws InterruptedException {
        assertThat(process.waitFor(90, TimeUnit.SECONDS)).isTrue();
        return process.exitValue();
    }

    /** Waits until both children run Java. */
    private List<ProcessHandle> childrenOf(Process parent) throws Exception {
        while (true) {
            assertThat(parent.isAlive()).as(errors("parent")).isTrue();
            List<ProcessHandle> children = parent.children()
                    .filter(child -> proc(child, "cmdline").contains("--spawned"))
                    .toList();
            if (children.size() == 2) {
                started.addAll(children);
                return children;
            }
            Thread.sleep(20);
        }
    }

    /** A process that has exited has no command line, even before its parent has collected its status. */
    private static boolean isRunning(ProcessHandle process) {
        return !proc(process, "cmdline").isEmpty();
    }

    private static String proc(ProcessHandle process, String file) {
        try {
            return Files.readString(Path.of("/proc/" + process.pid(), file), StandardCharsets.ISO_8859_1);
        } catch (IOException gone) {
            return "";
        }
    }
}
