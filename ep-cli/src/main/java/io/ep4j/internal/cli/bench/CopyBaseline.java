package io.ep4j.internal.cli.bench;

import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * The baseline that dispatch and combine are compared with: a large plain copy. It runs on rank 0's GPU, or at the same
 * time on every CPU core that has a rank.
 */
final class CopyBaseline implements AutoCloseable {
    private static final long SMALL_COPY_BYTES = 256L << 20;
    private static final long LARGE_COPY_BYTES = 1L << 30;
    private static final int TRIES = 6;

    /** No device copies faster than this, so {@link #delay} lasts at least as long as it is asked to. */
    private static final long MAX_BYTES_PER_NANO = 4000;

    private final JobRanks job;
    private final boolean onGpu;

    /** Each copying rank's buffer. The first half is the source, and the second half is the destination. */
    private final Map<Integer, Memory> buffers = new ConcurrentHashMap<>();

    /**
     * The speed of the copy, counting both the bytes read and the bytes written.
     *
     * @param devices the GPUs in use, or 1 for the CPU
     */
    record CopyRate(double gbps, long devices) {
        /** Returns the speed of moving {@code bytes} in {@code micros}, as a fraction of all devices' copy speed. */
        double shareOf(long bytes, double micros) {
            return bytes / (micros * 1e3) / (gbps * devices);
        }
    }

    CopyBaseline(JobRanks job) {
        this.job = job;
        onGpu = job.first().device().asynchronous();
    }

    /** Allocates the buffers, and touches their pages. No call may be in flight. */
    void allocate() {
        job.run(rank -> {
            // A launcher may bind each process to one core, and then the process cannot see how many cores the machine
            // has.
            boolean hasCore =
                    !job.isOneMachine() || rank.rank() < Runtime.getRuntime().availableProcessors();
            if (onGpu ? rank.rank() == 0 : hasCore) {
                Device device = rank.device();
                long bytes = onGpu && device.freeBytes() > 4 * LARGE_COPY_BYTES ? LARGE_COPY_BYTES : SMALL_COPY_BYTES;
                Memory memory = device.allocate(2 * bytes, Memory.Sharing.THREADS);
                buffers.put(rank.rank(), memory);
                device.fill(memory.address(), (byte) 1, memory.bytes(), rank.stream());
                rank.synchronize();
            }
        });
    }

    /** Times the copy, and returns the best of several tries in rank 0's process. Every process must call it. */
    CopyRate measure(StepTimer timer) {
        double micros = timer.time(TRIES, List.of(this::copy)).bestMicros(0);
        List<Long> bytes = job.gatherLong(rank -> {
            Memory memory = buffers.get(rank.rank());
            return memory == null ? 0 : memory.bytes();
        });
        // A launcher gives each rank its own GPU, but every one of those GPUs may have index 0.
        List<Long> gpus =
                job.gatherLong(rank -> job.isOneMachine() ? rank.device().id().index() : rank.rank());
        double gbps = bytes.stream().mapToLong(Long::longValue).sum() / (micros * 1e3);
        return new CopyRate(gbps, onGpu ? gpus.stream().distinct().count() : 1);
    }

    /** Keeps rank 0's stream busy for at least {@code nanos}, if rank 0 is in this process. */
    void delay(long nanos) {
        Memory memory = buffers.get(0);
        for (long bytes = 0; memory != null && bytes < nanos * MAX_BYTES_PER_NANO; bytes += memory.bytes()) {
            copy(job.first());
        }
    }

    private void copy(ExpertGroup rank) {
        Memory memory = buffers.get(rank.rank());
        if (memory != null) {
            long half = memory.bytes() / 2;
            rank.device().copy(memory.address() + half, half, memory.address(), half, half, 1, rank.stream());
        }
    }

    @Override
    public void close() {
        buffers.values().forEach(Memory::close);
        buffers.clear();
    }
}
