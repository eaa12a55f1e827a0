package io.ep4j.internal.programs;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.ep4j.internal.cli.Main;
import io.ep4j.internal.cli.common.ExitStatus;
import io.ep4j.internal.device.cuda.CudaProvider;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.bytedeco.javacpp.Loader;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Checks the built native libraries against what docs/install.md says about them. */
class NativeLibrariesTest {
    private static final String LIBRARIES = "$(find ep-*/target/classes -name '*.so')";

    @TempDir
    Path folder;

    @BeforeEach
    void needsTheBuild() throws Exception {
        Programs.require(folder, "the project's build, and binutils", "ls docs/install.md && command -v objdump");
    }

    @Test
    void theyLinkOnlyToTheCLibraryAndTheUnwinder() throws Exception {
        assertThat(shell("objdump -p " + LIBRARIES + " | awk '$1 == \"NEEDED\" {print $2}'")
                        .lines())
                .isNotEmpty()
                .allMatch(name -> name.matches("(lib(c|m|dl|rt|pthread|gcc_s)|ld-linux-.*)\\.so\\.\\d"));
    }

    @Test
    void thePageNamesTheOldestGlibc() throws Exception {
        String builtOn = shell("getconf GNU_LIBC_VERSION");
        assumeTrue(
                page().contains("| " + builtOn) || "true".equals(System.getenv("CI")),
                "the page has no row for a build on " + builtOn);

        String needed = shell("objdump -T " + LIBRARIES + " | grep -oP 'GLIBC_\\K[0-9.]+' | sort -V | tail -1");

        assertThat(page().lines().filter(line -> line.startsWith("| " + builtOn)))
                .singleElement()
                .asString()
                .contains("| glibc " + needed + " or later");
    }

    @Test
    void thePageNamesTheOldestDriver() throws Exception {
        String versionFile = "ep-native/target/classes/io/ep4j/internal/device/cuda/kernels.cuda";
        Programs.require(folder, "a build with nvcc", "ls " + versionFile);

        String release = shell("cat " + versionFile);

        assertThat(page().lines().filter(line -> line.startsWith("| `nvcc` of CUDA " + release + " ")))
                .singleElement()
                .asString()
                .contains("| Driver " + CudaProvider.oldestDriver(Integer.parseInt(release)) + " or later");
    }

    @Test
    void librariesThatDoNotLoadLeaveTheRestWorking() throws Exception {
        breakLibraries(
                "device/jni/%s/libjniCudaNative.so",
                "proxy/ucx/%s/libjniUcxNative.so", "ibgda/%s/libjniNvshmemNative.so");

        Programs.ProcessResult run = ep("run", "--nodes", "1,1", "--json");
        Programs.ProcessResult onGpu = ep("run", "--device", "cuda");

        assertThat(run.status()).as(run.output()).isZero();
        assertThat(run.output()).contains("\"device\":\"cpu\"", "\"network\":\"tcp\"");
        assertThat(onGpu.status()).isEqualTo(ExitStatus.FAILED);
        assertThat(onGpu.output())
                .contains("libjniCudaNative.so does not load", "libabsent.so: cannot open shared object");
    }

    @Test
    void theOneLibraryThatIsNeededSaysWhyItDoesNotLoad() throws Exception {
        breakLibraries("device/jni/%s/libjniHostNative.so");

        Programs.ProcessResult run = ep("run", "--device", "cpu");

        assertThat(run.status()).isEqualTo(ExitStatus.FAILED);
        assertThat(run.output())
                .contains(
                        "libjniHostNative.so does not load",
                        "libabsent.so: cannot open shared object",
                        "build ep4j on this")
                .doesNotContain("\tat ");
    }

    /**
     * Puts unloadable libraries of the same names first on the class path. Each needs a library that does not exist.
     */
    private void breakLibraries(String... paths) throws Exception {
        shell("cd '" + folder + "' && g++ -shared -x c /dev/null -o libabsent.so"
                + " && g++ -shared -x c /dev/null -L. -Wl,--no-as-needed -labsent -o broken.so && rm libabsent.so");
        for (String path : paths) {
            Path library = folder.resolve("io/ep4j/internal/" + path.formatted(Loader.getPlatform()));
            Files.createDirectories(library.getParent());
            Files.copy(folder.resolve("broken.so"), library);
        }
    }

    private Programs.ProcessResult ep(String... arguments) throws Exception {
        List<String> command = new ArrayList<>(Programs.java(folder + File.pathSeparator + Programs.CLASS_PATH));
        command.add(Main.class.getName());
        command.addAll(List.of(arguments));
        return Programs.run(folder, Duration.ofMinutes(2), command);
    }

    private String shell(String script) throws Exception {
        Programs.ProcessResult processResult =
                Programs.run(folder, Duration.ofMinutes(1), List.of("bash", "-o", "pipefail", "-c", script));
        assertThat(processResult.status()).as(processResult.output()).isZero();
        return processResult.output().strip();
    }

    private static String page() throws IOException {
        return Files.readString(Programs.ROOT.resolve("docs/install.md"));
    }
}
