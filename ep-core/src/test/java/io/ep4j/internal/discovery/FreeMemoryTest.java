package io.ep4j.internal.discovery;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class FreeMemoryTest {
    private static final long GIB = 1L << 30;

    @TempDir
    Path root;

    @BeforeEach
    void aHostWithEightGibibytes() throws IOException {
        write("proc/meminfo", "MemFree: 1 kB\nMemAvailable:    8388608 kB");
    }

    @Test
    void withoutALimitTheHostDecides() throws IOException {
        write("proc/self/cgroup", "4:memory:/\n0::/");
        write("sys/fs/cgroup/memory.max", "max");
        write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
        assertFree(8 * GIB);
    }

    @Test
    void aParentsLimitCountsAndThePageCacheDoesNot() throws IOException {
        write("proc/self/cgroup", "0::/job/step");
        write("sys/fs/cgroup/job/step/memory.max", "max");
        write("sys/fs/cgroup/job/memory.max", 4 * GIB);
        write("sys/fs/cgroup/job/memory.stat", "anon " + GIB + "\nfile " + 3 * GIB + "\nshmem " + GIB);
        assertFree(2 * GIB);
    }

    @Test
    void aContainerOnVersionOneSeesItsOwnGroupAtTheTop() throws IOException {
        write("proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a");
        write("sys/fs/cgroup/memory/memory.limit_in_bytes", 3 * GIB);
        write("sys/fs/cgroup/memory/memory.stat", "rss 0\ntotal_rss " + GIB + "\ntotal_shmem " + GIB);
        assertFree(GIB);
    }

    private void assertFree(long bytes) {
        assertThat(FreeMemory.bytes(root)).isEqualTo(bytes - FreeMemory.RESERVE_BYTES);
    }

    private void write(String file, Object text) throws IOException {
        Files.createDirectories(root.resolve(file).getParent());
        Files.writeString(root.resolve(file), text + "\n");
    }
}
