package io.ep4j.internal.ibgda;

import io.ep4j.SetupException;
import io.ep4j.internal.natives.NativeLibraries;
import io.ep4j.internal.text.Format;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * A process's one NVSHMEM. It starts once and is never finalized, which would wait for every peer; so it serves one
 * group at a time, and later only groups of the same processes. Thread-safe.
 */
final class Nvshmem {
    static final Nvshmem INSTANCE = new Nvshmem();

    private static final String PROXY = "use the proxy for this group";

    /**
     * What NVSHMEM was started with.
     *
     * @param rankIdentities each rank's process and GPU
     */
    record StartParameters(List<String> rankIdentities, NvshmemVariables variables) {}

    /** Its collective calls wait without bound, so they run here while the caller keeps the time. */
    private final ExecutorService thread = Executors.newSingleThreadExecutor(task -> {
        Thread made = new Thread(task, "ep4j-nvshmem");
        made.setDaemon(true);
        return made;
    });

    private @Nullable StartParameters startParameters;
    private String abandoned = "";
    private boolean inUse;
    private long block;
    private long blockBytes;

    /** Loads the bindings and the host library, which must be of the version that its files claim. */
    static void load(NvshmemInstallation nvshmemInstallation) {
        String version;
        try {
            NativeLibraries.load(NvshmemNative.class);
            version = NvshmemNative.load(
                    nvshmemInstallation.library().toAbsolutePath().toString());
        } catch (LinkageError e) {
            throw new SetupException(
                    "the bindings do not load (" + Format.messageOf(e) + "); build ep4j on this machine", e);
        }
        if (!version.equals(nvshmemInstallation.version())) {
            throw new SetupException(nvshmemInstallation.library() + " is NVSHMEM " + version
                    + ", but its headers are of " + nvshmemInstallation.version() + "; install both from one release");
        }
    }

    /** Throws a {@link UnavailableException} if it can serve no new group. */
    synchronized void requireUsable() {
        if (!abandoned.isEmpty()) {
            throw new UnavailableException(
                    "NVSHMEM cannot start again in this process, after " + abandoned, "restart the job");
        }
        if (inUse) {
            throw new UnavailableException(
                    "NVSHMEM serves one group in a process, and another is open",
                    "close that one first, or give one group several lanes");
        }
    }

    /** Returns what it runs with, or null if it has yet to start. Throws a {@link UnavailableException} if it runs for other ranks. */
    synchronized @Nullable StartParameters startFor(List<String> seats) {
        requireUsable();
        if (startParameters != null && !startParameters.rankIdentities().equals(seats)) {
            throw new UnavailableException(
                    "NVSHMEM has started for another set of ranks, and cannot start again", PROXY);
        }
        return startParameters;
    }

    synchronized void started(StartParameters with) {
        startParameters = with;
    }

    /** Leaves it as it is, for good. */
    synchronized void abandon(String after) {
        abandoned = abandoned.isEmpty() ? after : abandoned;
    }

    synchronized void acquire() {
        requireUsable();
        inUse = true;
    }

    synchronized void release() {
        inUse = false;
    }

    /**
     * Returns a block of the heap to the holder of the lease; collective. Freeing is collective too and closing is not, so
     * the block outlives its group, and goes to the next if it is large enough.
     */
    long block(long bytes, Duration timeout) {
        if (bytes > blockBytes) {
            long old = block;
            block = 0;
            blockBytes = 0;
            block = call("allocating", timeout, () -> {
                if (old != 0) {
                    NvshmemNative.release(old);
                }
                return NvshmemNative.allocate(bytes);
            });
            if (block == 0) {
                throw new SetupException("NVSHMEM's heap has no room for " + Format.bytes(bytes)
                        + "; lower maxTokens or maxReceivedRows, or raise NVSHMEM_SYMMETRIC_SIZE");
            }
            blockBytes = bytes;
        }
        return block;
    }

    /** Makes calls on NVSHMEM's thread. */
    <T> T call(String doing, Duration timeout, Supplier<T> calls) {
        try {
            return thread.submit(calls::get).get(timeout.toNanos(), TimeUnit.NANOSECONDS);
        } catch (ExecutionException e) {
            abandon("a failure while " + doing);
            throw new SetupException(Format.messageOf(e.getCause() == null ? e : e.getCause()), e);
        } catch (TimeoutException e) {
            abandon("a timeout while " + doing);
            throw new SetupException(
                    "NVSHMEM is still " + doing + " after " + Format.duration(timeout)
                            + "; check that the ranks reach each other, or raise ibgda.start-timeout",
                    e);
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
            abandon("an interrupt while " + doing);
            throw new SetupException("interrupted while NVSHMEM was " + doing, e);
        }
    }
}
