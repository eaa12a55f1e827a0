package io.ep4j.internal.discovery;

import java.nio.file.Path;
import java.util.List;

/** How much more RAM this process can take before the kernel kills something: the least that any limit on it leaves. */
final class FreeMemory {
    /** Left alone for page tables, sockets, and the JVM that must report a shortage. */
    static final long RESERVE_BYTES = 64 << 20;

    /**
     * One version of cgroups.
     *
     * @param membership finds the process's group in {@code /proc/self/cgroup}
     * @param prefix starts the lines of {@code memory.stat} that count a group's children too
     */
    private record CgroupVersion(String mount, String membership, String limit, String prefix, String anonymous) {}

    private static final List<CgroupVersion> VERSIONS = List.of(
            new CgroupVersion("sys/fs/cgroup", "^0::/(.*)", "memory.max", "", "anon"),
            new CgroupVersion("sys/fs/cgroup/memory", "^\\d+:memory:/(.*)", "memory.limit_in_bytes", "total_", "rss"));

    private FreeMemory() {}

    static long bytes(Path root) {
        String kibibytes = Sysfs.find(root.resolve("proc/meminfo"), "^MemAvailable:\\s*(\\d+) kB");
        long free = Sysfs.number(kibibytes, Long.MAX_VALUE >> 10) << 10;
        for (CgroupVersion cgroupVersion : VERSIONS) {
            Path top = root.resolve(cgroupVersion.mount());
            // In a container the path may be the host's and not exist; the walk still ends at the container's own.
            Path group = top.resolve(Sysfs.find(root.resolve("proc/self/cgroup"), cgroupVersion.membership()))
                    .normalize();
            for (; group != null && group.startsWith(top); group = group.getParent()) {
                free = Math.min(free, leftIn(group, cgroupVersion));
            }
        }
        return Math.max(0, free - RESERVE_BYTES);
    }

    private static long leftIn(Path group, CgroupVersion cgroupVersion) {
        // No limit is "max", or in version 1 a number of 19 digits.
        long limit = Sysfs.number(Sysfs.text(group.resolve(cgroupVersion.limit())), -1);
        if (limit < 0) {
            return Long.MAX_VALUE;
        }
        // The page cache counts as used, but gives way.
        for (String kind : List.of(cgroupVersion.anonymous(), "shmem")) {
            limit -= Sysfs.number(
                    Sysfs.find(group.resolve("memory.stat"), "^" + cgroupVersion.prefix() + kind + " (\\d+)"), 0);
        }
        return limit;
    }
}
