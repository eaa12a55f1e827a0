package io.ep4j.internal.programs;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;

/** The native functions of {@code dlpack_peer.cpp}, which plays the other library in {@link DlPackTest}. */
final class DlPackPeer {
    private static final String BUILD = """
            prefix=$EP4J_TEST_DLPACK
            python=$(basename "$prefix"/include/python3.*)
            g++ -std=c++17 -shared -fPIC -Wall -Wextra -Werror ep-tests/src/main/native/dlpack_peer.cpp -o "$0" \\
              -isystem "$prefix/include" -isystem "$prefix/include/$python" -I"$1/include" -I"$1/include/linux" \\
              -DPYTHON_HOME="\\"$prefix\\"" "$prefix/lib/lib$python.so" -Wl,-rpath,"$prefix/lib"
            """;

    private DlPackPeer() {}

    /** Compiles and loads the native library, or skips the test if its tools are missing. */
    static void load(Path folder) throws IOException, InterruptedException {
        Programs.require(
                folder,
                "the sources, and dlpack.h, Python and NumPy in EP4J_TEST_DLPACK, as .ci/run installs them",
                "ls ep-tests/src/main/native/dlpack_peer.cpp \"$EP4J_TEST_DLPACK\"/{include/dlpack,bin/python3}");
        String library = folder.resolve("libpeer.so").toString();
        Programs.ProcessResult build = Programs.run(
                folder, Duration.ofMinutes(2), List.of("bash", "-c", BUILD, library, System.getProperty("java.home")));
        assertThat(build.status()).as(build.output()).isZero();
        System.load(library);
    }

    static native String consume(long address, boolean versioned);

    static native long produce(int versionsAhead, int device);

    static native int deletions();

    static native String python(String code);
}
