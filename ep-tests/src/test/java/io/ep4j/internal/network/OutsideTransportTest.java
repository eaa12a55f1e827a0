package io.ep4j.internal.network;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.internal.cli.Main;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.programs.Programs;
import java.io.File;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.spi.ToolProvider;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Builds examples/transport into a jar, and runs the contract suite over it in a JVM that has that jar. */
class OutsideTransportTest {
    private static final Path EXAMPLE = Programs.ROOT.resolve("examples/transport/src/main");

    /** The classes that ask most of a transport. With {@code contract.matrix=all}, all run. */
    private static final String SAMPLE = ".*[.](Channels|Network|Monitoring|Routing|Combine|Lanes|Types)Test";

    @TempDir
    Path folder;

    @Test
    void isPickedUpAndPassesTheContractSuite() throws Exception {
        Programs.require(folder, "the project's sources", "ls examples/transport");
        List<String> command = new ArrayList<>(Programs.java(Programs.CLASS_PATH + File.pathSeparator + buildJar()));
        command.addAll(List.of(
                "-XX:MaxDirectMemorySize=2g",
                "-Dcontract.transports=sliced",
                "-Dcontract.targets=cpu-portable/.*/sliced/",
                "-Djqwik.tries.default=10",
                "-Dcontract.brief=true",
                "org.junit.platform.console.ConsoleLauncher",
                "execute",
                "--select-package=io.ep4j.internal.contract",
                // It takes gigabytes; the proxy's own tests cover offsets of that size.
                "--exclude-classname=.*LargeOffsetsTest",
                "--include-classname=" + (Targets.isExhaustive() ? ".*Test" : SAMPLE),
                "--disable-ansi-colors",
                "--details=tree",
                "--fail-if-no-tests"));
        Programs.ProcessResult processResult = Programs.run(folder, Duration.ofMinutes(8), command);
        assertThat(processResult.status()).as(processResult.output()).isZero();
        assertThat(processResult.output().lines().filter(line -> line.contains("/sliced/")))
                .hasSizeGreaterThan(50);
    }

    @Test
    void aBackendRunsWhereItIsNamedAndAMisspeltOneIsRejected() throws Exception {
        Programs.require(folder, "the project's sources", "ls examples/transport");
        String classPath = Programs.CLASS_PATH + File.pathSeparator + buildJar();

        for (String options : List.of("--path full --layout expert", "--layout masked --fp8 --spawn processes")) {
            Programs.ProcessResult run = ep(classPath, "--nodes 2,1 --set network.backend=copy " + options);
            assertThat(run.status()).as(run.output()).isZero();
            assertThat(run.output()).contains("\"network\":\"copy\"").containsPattern("\"network_row_bytes\":[1-9]");
        }
        assertThat(ep(classPath, "--set network.backend=cpoy").output())
                .contains("network.backend is cpoy, but", "no cpoy backend is on the class path; add its jar");
    }

    private Programs.ProcessResult ep(String classPath, String options) throws Exception {
        List<String> command = new ArrayList<>(Programs.java(classPath));
        command.add(Main.class.getName());
        command.addAll(List.of(("run --json --device cpu " + options).split(" ")));
        return Programs.run(folder, Duration.ofMinutes(2), command);
    }

    private Path buildJar() throws Exception {
        String classes = folder.resolve("classes").toString();
        List<String> options = new ArrayList<>(List.of("-cp", Programs.CLASS_PATH, "-d", classes));
        try (Stream<Path> files = Files.walk(EXAMPLE.resolve("java"))) {
            for (Path source : files.filter(Files::isRegularFile).toList()) {
                assertThat(source).content().doesNotContain("io.ep4j.internal");
                options.add(source.toString());
            }
        }
        runTool("javac", options.toArray(String[]::new));
        Path jar = folder.resolve("sliced.jar");
        runTool("jar", "cf", jar.toString(), "-C", classes, ".", "-C", EXAMPLE + "/resources", ".");
        return jar;
    }

    private static void runTool(String name, String... arguments) {
        StringWriter output = new StringWriter();
        PrintWriter writer = new PrintWriter(output, true);
        int status = ToolProvider.findFirst(name).orElseThrow().run(writer, writer, arguments);
        assertThat(status).as(output::toString).isZero();
    }
}
