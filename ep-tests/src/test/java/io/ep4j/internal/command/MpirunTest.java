package io.ep4j.internal.command;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The command as ranks of the real {@code mpirun}. */
class MpirunTest {
    @TempDir
    Path folder;

    private JsonNode mpirun(String words) throws Exception {
        boolean installed =
                Stream.of(System.getenv("PATH").split(":")).anyMatch(bin -> new File(bin, "mpirun").canExecute());
        assumeTrue(installed || "true".equals(System.getenv("CI")), "mpirun is not installed");
        List<String> command =
                new ArrayList<>(List.of("mpirun --allow-run-as-root --oversubscribe --timeout 100 -n 3".split(" ")));
        command.addAll(EpCommand.process(words + " --json --set device=cpu").command());
        File out = folder.resolve("out").toFile();
        File err = folder.resolve("err").toFile();
        Process job = new ProcessBuilder(command)
                .redirectOutput(out)
                .redirectError(err)
                .start();
        try {
            assertThat(job.waitFor(120, TimeUnit.SECONDS)).isTrue();
            assertThat(job.exitValue()).as(Files.readString(err.toPath())).isZero();
            return new ObjectMapper().readTree(out);
        } finally {
            job.destroy();
        }
    }

    @Test
    void runIsOneRankOfTheJob() throws Exception {
        assertThat(mpirun("run").get("islands")).hasToString("[[0,1,2]]");
    }

    @Test
    void doctorMeasuresEveryLink() throws Exception {
        JsonNode links = mpirun("doctor --set simulate.hosts=2,1").get("links");
        assertThat(links.findValuesAsText("via"))
                .containsExactly("peer memory", "tcp", "peer memory", "tcp", "tcp", "tcp");
        assertThat(links.findValues("gbps")).allMatch(rate -> rate.asDouble() > 0);
    }
}
