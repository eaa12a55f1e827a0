package io.ep4j.internal.operations;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.BadCallException;
import io.ep4j.DataType;
import io.ep4j.Dispatched;
import io.ep4j.ExpertGroup;
import io.ep4j.GroupOptions;
import io.ep4j.GroupSpec;
import io.ep4j.Routing;
import io.ep4j.Tensor;
import io.ep4j.internal.programs.Programs;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Runs a small program under a mock NVTX profiler, and on a Java runtime without JFR. */
class ProfilerTest {
    @TempDir
    Path folder;

    /** The mock is compiled against NVIDIA's headers, so it reads ep4j's tables and structs as a real tool would. */
    @Test
    void aProfilerGetsARangeForEachCallAndAMarkForARejectedCall() throws Exception {
        Path mock = folder.resolve("libmock.so");
        Programs.require(
                folder,
                "the sources, g++ and the NVTX headers of a CUDA toolkit",
                "g++ -shared -fPIC $(printf ' -I%s' ${CUDA_HOME:-/usr/local/cuda*}/include)"
                        + " ep-tests/src/test/native/nvtx_mock.cpp -o " + mock);
        assertThat(run(mock).lines().filter(line -> line.startsWith("nvtx ")))
                .map(line -> line.substring(5).replaceAll(" of type.*", ""))
                .containsExactly(
                        "domain ep4j",
                        "push 0 dispatch",
                        "pop",
                        "push 0 combine",
                        "pop",
                        "push 0 dispatch",
                        "mark 0 rank 0: dispatch got ids",
                        "pop");
    }

    @Test
    void theLibraryWorksWithoutJfrAndWithAProfilerThatDoesNotLoad() throws Exception {
        assertThat(run(folder.resolve("absent.so"), "--limit-modules=java.base,java.logging,jdk.net,jdk.unsupported"))
                .contains("no NVTX ranges", "absent.so", "has JFR: false");
    }

    private String run(Path profiler, String... options) throws Exception {
        List<String> command = new ArrayList<>(List.of("env", "NVTX_INJECTION64_PATH=" + profiler));
        command.addAll(Programs.java(Programs.CLASS_PATH));
        command.addAll(List.of(options));
        command.add(Sample.class.getName());
        Programs.ProcessResult processResult = Programs.run(folder, Duration.ofMinutes(1), command);
        assertThat(processResult.status()).as(processResult.output()).isZero();
        return processResult.output();
    }

    /** The program under test. It makes one step, and then a call that is rejected. */
    static final class Sample {
        private Sample() {}

        public static void main(String[] args) {
            GroupSpec spec = GroupSpec.builder()
                    .experts(1)
                    .topK(1)
                    .hidden(8)
                    .maxTokens(1)
                    .build();
            try (ExpertGroup group =
                    ExpertGroup.open(spec, GroupOptions.defaults().with("device", "cpu"))) {
                Tensor tokens = group.allocate(DataType.BF16, 1, 8);
                Tensor weights = group.allocate(DataType.FP32, 1, 1);
                try (Dispatched batch =
                        group.dispatch(tokens, new Routing(group.allocate(DataType.INT32, 1, 1), weights))) {
                    group.combine(batch, tokens);
                }
                group.dispatch(tokens, new Routing(weights, weights));
            } catch (BadCallException expected) {
                System.out.println(
                        "has JFR: " + ModuleLayer.boot().findModule("jdk.jfr").isPresent());
            }
        }
    }
}
