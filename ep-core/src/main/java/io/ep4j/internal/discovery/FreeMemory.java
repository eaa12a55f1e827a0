package io.ep4j.internal.discovery;

import java.nio.file.Path;
import java.util.List;

/**
 * Computes how much more RAM this process can take before the kernel's OOM killer acts. That is the smallest of the
 * host's available memory and of what the limit of each enclosing cgroup leaves.
 */
final class FreeMemory {
    /** Kept free for page tables, sockets, and the JVM, which must still be able to report a shortage. */
    static final long RESERVE_BYTES = 64 << 20;

    /**
     * The file names of one version of cgroups.
     *
     * @param membership a pattern that finds the process's cgroup in {@code /proc/self/cgroup}
     * @param limit the file that holds a cgroup's limit
     * @param usage the lines of {@code memory.stat} that count anonymous and shared memory, with the cgroup's children
     */
    private record CgroupVersion(String mount, String membership, String limit, List<String> usage) {}

    private static final CgroupVersion V1 = new CgroupVersion(
            "sys/fs/cgroup/memory", "^\\d+:memory:/(.*)", "memory.limit_in_bytes", List.of("total_rss", "total_shmem"));
    private static final CgroupVersion V2 =
            new CgroupVersion("sys/fs/cgroup", "^0::/(.*)", "memory.max", List.of("anon", "shmem"));

    private FreeMemory() {}

    static long bytes(Path root) {
        long free = 1024
                * Sysfs.findNumber(root.resolve("proc/meminfo"), "^MemAvailable:\\s*(\\d+) kB", Long.MAX_VALUE / 1024);
        for (CgroupVersion version : List.of(V1, V2)) {
            Path top = root.resolve(version.mount());
            // In a container this path may be the host's and not exist. The walk up still ends at the container's
            // cgroup.
            Path own = top.resolve(Sysfs.find(root.resolve("proc/self/cgroup"), version.membership()));
            for (Path cgroup = own.normalize(); cgroup != null && cgroup.startsWith(top); cgroup = cgroup.getParent()) {
                free = Math.min(free, leftIn(cgroup, version));
            }
        }
        return Math.max(0, free - RESERVE_BYTES);
    }

    private static long leftIn(Path cgroup, CgroupVersion version) {
        // A cgroup without a limit has "max", or in version 1 a number of 19 digits. Both read as no number.
        long left = Sysfs.number(cgroup.resolve(version.limit()), -1);
        if (left < 0) {
            return Long.MAX_VALUE;
        }
        // The page cache also counts against the limit, but the kernel can reclaim it.
        for (String usage : version.usage()) {
            left -= Sysfs.findNumber(cgroup.resolve("memory.stat"), "^" + usage + " (\\d+)", 0);
        }
        return left;
    }
}
