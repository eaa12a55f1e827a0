package io.ep4j.internal.programs;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Cross-compiles ep-native for aarch64, and without nvcc. */
class NativeBuildTest {
    @TempDir
    Path folder;

    @Test
    void theLibrariesBuildForAarch64AndWithoutNvcc() throws Exception {
        Programs.require(
                folder,
                "the sources, and a cross compiler (Debian: g++-aarch64-linux-gnu)",
                "test -f ep-native/src/main/native/build.sh && command -v aarch64-linux-gnu-g++");
        Programs.ProcessResult processResult = Programs.run(
                folder,
                Duration.ofMinutes(5),
                List.of(
                        "env",
                        "CXX=aarch64-linux-gnu-g++",
                        "NVCC=none",
                        "JAVA_HOME=" + System.getProperty("java.home"),
                        "bash",
                        "ep-native/src/main/native/build.sh",
                        folder.toString(),
                        Programs.CLASS_PATH));

        assertThat(processResult.status()).as(processResult.output()).isZero();
        assertThat(processResult.output()).contains("building without the GPU's kernels");
        Path device = folder.resolve("classes/io/ep4j/internal/device");
        assertThat(device.resolve("jni/linux-arm64/libjniHostNative.so")).isNotEmptyFile();
        assertThat(device.resolve("jni/linux-arm64/libjniCudaNative.so")).isNotEmptyFile();
        assertThat(device.resolve("cuda/kernels.fatbin")).doesNotExist();
    }
}
