package io.ep4j.internal.device.cpu;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.OptionalLong;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** How much more host memory this process can take: what the kernel has available, within its container's limit. */
final class HostMemoryLimit {
    private HostMemoryLimit() {}

    static long freeBytes() {
        OptionalLong kibibytes = number("/proc/meminfo", "MemAvailable: +");
        long free = kibibytes.isPresent() ? kibibytes.getAsLong() * 1024 : Long.MAX_VALUE;
        OptionalLong limit = number("/sys/fs/cgroup/memory.max", "");
        // The page cache counts as in use but gives way, so only what cannot is subtracted.
        long held = number("/sys/fs/cgroup/memory.stat", "anon ").orElse(0)
                + number("/sys/fs/cgroup/memory.stat", "shmem ").orElse(0);
        return limit.isPresent() ? Math.min(free, Math.max(0, limit.getAsLong() - held)) : free;
    }

    private static OptionalLong number(String file, String label) {
        try {
            Matcher found =
                    Pattern.compile("(?m)^" + label + "(\\d{1,18})\\b").matcher(Files.readString(Path.of(file)));
            return found.find() ? OptionalLong.of(Long.parseLong(found.group(1))) : OptionalLong.empty();
        } catch (IOException absent) {
            return OptionalLong.empty();
        }
    }
}
