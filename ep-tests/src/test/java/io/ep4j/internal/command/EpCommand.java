package io.ep4j.internal.command;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.ep4j.internal.cli.Main;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.contract.harness.Targets;
import io.ep4j.internal.contract.harness.TestDevice;
import io.ep4j.spi.Availability;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.URISyntaxException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** Runs the {@code ep} command, and holds its exit status and output. */
record EpCommand(int status, String out, String err) {
    /**
     * Runs the command in this JVM. {@code words} is split at spaces, and each element of {@code more} is one argument.
     */
    static EpCommand run(String words, Object... more) {
        StringWriter out = new StringWriter();
        StringWriter err = new StringWriter();
        int status = Main.execute(
                new PrintWriter(out),
                new PrintWriter(err),
                arguments(words, more).toArray(String[]::new));
        return new EpCommand(status, out.toString(), err.toString());
    }

    /** Returns a builder that runs the command in its own process. */
    static ProcessBuilder process(String words, Object... more) {
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-cp",
                System.getProperty("java.class.path"),
                Main.class.getName()));
        command.addAll(arguments(words, more));
        return new ProcessBuilder(command);
    }

    /** Returns the devices of the chosen targets, whether or not they can run here. */
    static List<String> devices() {
        return Targets.chosen().stream()
                .map(target -> target.testDevice().device())
                .distinct()
                .toList();
    }

    /** Returns the options for a device, or skips the test with the reason why it cannot run. */
    static String on(String device) {
        if (device.equals("cuda")) {
            Availability availability = TestDevice.CUDA.availability();
            assumeTrue(availability.available(), availability::toString);
            return " --device cuda --set timeout=10s";
        }
        return " --device " + device;
    }

    /** Returns one of the files in {@code cases/}. */
    static Path caseFile(String name) throws URISyntaxException {
        return Path.of(
                EpCommand.class.getResource("/cases/" + name + ".safetensors").toURI());
    }

    private static List<String> arguments(String words, Object... more) {
        List<String> arguments = new ArrayList<>(List.of(words.trim().split(" +")));
        Targets.settings().forEach((key, value) -> arguments.addAll(1, List.of("--set", key + "=" + value)));
        for (Object argument : more) {
            arguments.add(argument.toString());
        }
        return arguments;
    }

    EpCommand succeeded() {
        assertThat(status).as(err).isEqualTo(ExitStatus.DONE);
        return this;
    }

    /** Requires success and one line of output, and parses it. */
    JsonNode json() throws IOException {
        assertThat(succeeded().out.lines()).hasSize(1);
        return new ObjectMapper().readTree(out);
    }

    /** Requires this status, no output, and an error without a stack trace that has all these words. */
    void failed(int expected, String... words) {
        assertThat(status).as(err).isEqualTo(expected);
        assertThat(out).isEmpty();
        assertThat(err).contains(words).doesNotContain("\tat ", "Exception");
    }
}
