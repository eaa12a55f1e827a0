package io.ep4j.internal.contract;

import static org.assertj.core.api.Assertions.assertThat;

import io.ep4j.spi.Device;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryMXBean;
import java.lang.management.MemoryType;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongSupplier;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import javax.management.JMException;
import javax.management.ObjectName;

/** Samples the memory, file descriptors and threads of this process, and checks that none of them grows. */
final class LeakDetector {
    private static final long KIB = 1 << 10;

    /**
     * The samples of one resource.
     *
     * @param slack the growth that is allowed, for the JVM's own compilers and caches
     */
    private record Series(String name, LongSupplier source, long slack, List<Long> values) {
        /**
         * Compares the smallest samples of the two halves. A leak raises the smallest sample, while a thread that is
         * just ending raises only one.
         */
        long growth(int half) {
            return Collections.min(values.subList(half, values.size())) - Collections.min(values.subList(0, half));
        }
    }

    private final MemoryMXBean jvm = ManagementFactory.getMemoryMXBean();
    private final List<Series> all = new ArrayList<>();

    LeakDetector(Device device) {
        add("heap KiB", () -> liveHeap() / KIB, 512);
        add("malloc KiB", LeakDetector::mallocKibibytes, 8 * KIB);
        add("private KiB", () -> (mapped("rw-p") - jvm.getHeapMemoryUsage().getCommitted()) / KIB, 64 * KIB);
        add("shared KiB", () -> mapped("rw-s") / KIB, 0);
        add("descriptors", () -> new File("/proc/self/fd").list().length, 0);
        add("threads", LeakDetector::threads, 0);
        if (device.asynchronous()) {
            long free = device.freeBytes();
            add("GPU KiB", () -> (free - device.freeBytes()) / KIB, 8 * KIB);
        }
    }

    private void add(String name, LongSupplier source, long slack) {
        all.add(new Series(name, source, slack, new ArrayList<>()));
    }

    void sample() {
        jvm.gc();
        all.forEach(series -> series.values().add(series.source().getAsLong()));
    }

    /**
     * Asserts that nothing has grown. The JIT compiler frees its working memory only after some seconds, so growth is
     * sampled again for up to 16 s before it counts as a leak.
     */
    void assertNoGrowth(String what) {
        int half = all.get(0).values().size() / 2;
        for (int tries = 0;
                tries < 8 && all.stream().anyMatch(series -> series.growth(half) > series.slack());
                tries++) {
            LockSupport.parkNanos(2_000_000_000);
            sample();
        }
        Map<String, List<Long>> shown = new TreeMap<>();
        all.forEach(series -> shown.put(series.name(), series.values()));
        System.out.printf(Locale.ROOT, "%s: %s%n", what, shown);
        all.forEach(series -> assertThat(series.growth(half))
                .as("the growth of %s in %s", series.name(), series.values())
                .isLessThanOrEqualTo(series.slack()));
    }

    private static long liveHeap() {
        return ManagementFactory.getMemoryPoolMXBeans().stream()
                .filter(pool -> pool.getType() == MemoryType.HEAP)
                .mapToLong(pool -> pool.getCollectionUsage().getUsed())
                .sum();
    }

    /** Returns the memory that is allocated with malloc and not yet freed, as the JVM's diagnostic report gives it. */
    private static long mallocKibibytes() {
        try {
            Object report = ManagementFactory.getPlatformMBeanServer()
                    .invoke(new ObjectName("com.sun.management:type=DiagnosticCommand"), "vmInfo", null, null);
            Matcher line =
                    Pattern.compile("C-Heap outstanding allocations: (\\d+)K").matcher(report.toString());
            assertThat(line.find()).as("the JVM reports its C heap").isTrue();
            return Long.parseLong(line.group(1));
        } catch (JMException e) {
            throw new IllegalStateException(e);
        }
    }

    /** Sums the sizes of the mappings that have these permissions, whether or not their pages are resident. */
    private static long mapped(String permissions) {
        try (Stream<String> lines = Files.lines(Path.of("/proc/self/maps"))) {
            return lines.map(line -> line.split("[- ]", 3))
                    .filter(parts -> parts[2].startsWith(permissions))
                    .mapToLong(parts -> Long.parseUnsignedLong(parts[1], 16) - Long.parseUnsignedLong(parts[0], 16))
                    .sum();
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    /** Counts Java and native threads, except the JIT compiler's, which the JVM starts and stops at any time. */
    private static long threads() {
        return Stream.of(new File("/proc/self/task").listFiles())
                .filter(task -> {
                    try {
                        return !Files.readString(task.toPath().resolve("comm")).contains("Compiler");
                    } catch (IOException ended) {
                        return false;
                    }
                })
                .count();
    }
}
