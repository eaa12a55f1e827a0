package io.ep4j.internal.device.cuda;

import io.ep4j.GroupFailedException;
import io.ep4j.SetupException;
import io.ep4j.internal.concurrent.Backoff;
import io.ep4j.internal.device.jni.CudaNative;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;

/** One GPU's primary context, kernels and streams, which all ranks in this process share for as long as it runs. */
final class GpuContext {
    private static final String KERNELS = "kernels.fatbin";
    private static final int MULTIPROCESSOR_COUNT = 16;
    private static final int CAPABILITY_MAJOR = 75;
    private static final int CAPABILITY_MINOR = 76;
    private static final Map<Integer, GpuContext> OPEN = new HashMap<>();

    final int ordinal;
    final String name;
    final int processors;
    final long gpu;
    final long pageBytes;

    /** For clearing new memory and reading counters. */
    final long serviceStream;

    private final List<PooledStream> streams = new ArrayList<>();

    private GpuContext(int ordinal) {
        this.ordinal = ordinal;
        name = CudaNative.deviceName(ordinal);
        processors = CudaNative.attribute(ordinal, MULTIPROCESSOR_COUNT);
        int major = CudaNative.attribute(ordinal, CAPABILITY_MAJOR);
        if (major < 8) {
            throw new SetupException("GPU " + ordinal + ", " + name + ", has compute capability " + major + "."
                    + CudaNative.attribute(ordinal, CAPABILITY_MINOR)
                    + ", and ep4j needs 8.0; use a newer GPU, or device = cpu");
        }
        try (InputStream kernels = Objects.requireNonNull(GpuContext.class.getResourceAsStream(KERNELS))) {
            gpu = CudaNative.open(ordinal, kernels.readAllBytes());
        } catch (IOException | RuntimeException e) {
            throw new SetupException(
                    "GPU " + ordinal + ", " + name + ", cannot load ep4j's kernels: " + e.getMessage()
                            + "; if it is not full or held by another process, build ep4j with an nvcc no newer than the driver's CUDA "
                            + versionText(CudaNative.driverVersion()),
                    e);
        }
        pageBytes = CudaNative.pageBytes(gpu);
        serviceStream = CudaNative.createStream(gpu, false);
    }

    static synchronized GpuContext of(int ordinal) {
        return OPEN.computeIfAbsent(ordinal, GpuContext::new);
    }

    static boolean hasKernels() {
        return GpuContext.class.getResource(KERNELS) != null;
    }

    /** Returns the major release of the nvcc that compiled the kernels, which the build notes beside them. */
    static int kernelsCudaMajor() {
        try (InputStream note = Objects.requireNonNull(GpuContext.class.getResourceAsStream("kernels.cuda"))) {
            return Integer.parseInt(new String(note.readAllBytes(), StandardCharsets.UTF_8).strip());
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    static String versionText(int version) {
        return version / 1000 + "." + version % 1000 / 10;
    }

    /** The driver deals new streams out over its hardware queues, so reusing the oldest keeps those in use apart. */
    synchronized long acquireStream(boolean followDefault) {
        for (PooledStream pooled : streams) {
            if (!pooled.taken && pooled.followsDefault == followDefault) {
                pooled.taken = true;
                return pooled.stream;
            }
        }
        PooledStream pooled = new PooledStream(CudaNative.createStream(gpu, followDefault), followDefault);
        streams.add(pooled);
        return pooled.stream;
    }

    synchronized void releaseStream(long stream) {
        streams.stream().filter(pooled -> pooled.stream == stream).forEach(pooled -> pooled.taken = false);
    }

    void awaitServiceStream() {
        awaitIdle(serviceStream, Duration.ofMinutes(5));
    }

    /** Polls, since the driver's own wait has no limit. */
    void awaitIdle(long stream, Duration timeout) {
        long deadline = System.nanoTime() + timeout.toNanos();
        for (int attempt = 0; !CudaNative.isIdle(gpu, stream); attempt++) {
            if (System.nanoTime() - deadline > 0) {
                throw stillBusy(timeout);
            }
            Backoff.pause(attempt);
        }
    }

    /** A whole context cannot be polled, so a thread of its own waits in the driver. */
    void awaitAllStreams(Duration timeout) {
        CompletableFuture<Void> idle = CompletableFuture.runAsync(() -> CudaNative.synchronizeContext(gpu), task -> {
            Thread thread = new Thread(task, "ep4j-gpu-wait");
            thread.setDaemon(true);
            thread.start();
        });
        try {
            idle.orTimeout(timeout.toNanos(), TimeUnit.NANOSECONDS).join();
        } catch (CompletionException e) {
            throw e.getCause() instanceof RuntimeException failure ? failure : stillBusy(timeout);
        }
    }

    private GroupFailedException stillBusy(Duration timeout) {
        return new GroupFailedException("a stream of GPU " + ordinal + " is still busy after " + timeout.toSeconds()
                + " s; look for a kernel of the caller's that does not end, or raise timeout");
    }

    private static final class PooledStream {
        final long stream;
        final boolean followsDefault;
        boolean taken = true;

        PooledStream(long stream, boolean followsDefault) {
            this.stream = stream;
            this.followsDefault = followsDefault;
        }
    }
}
