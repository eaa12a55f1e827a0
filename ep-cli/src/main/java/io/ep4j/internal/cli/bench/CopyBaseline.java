package io.ep4j.internal.cli.bench;

import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.spi.Device;
import io.ep4j.spi.Memory;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** The yardstick: a large plain copy, on rank 0's GPU, or on each core in use at once. */
final class CopyBaseline implements AutoCloseable {
    private static final long SMALL = 256L << 20;
    private static final long LARGE = 1L << 30;
    private static final int TRIES = 6;

    /** No device copies faster than this, in bytes a nanosecond, so {@link #delay} errs on the long side. */
    private static final long FASTEST_COPY = 4000;

    private final JobRanks jobRanks;
    private final boolean onGpu;

    /** By rank: a source followed by a destination. */
    private final Map<Integer, Memory> buffers = new ConcurrentHashMap<>();

    /**
     * A copy's speed, read plus written.
     *
     * @param devices the GPUs in use, or 1 for the CPU
     */
    record CopyRate(double gbps, long devices) {
        /** Returns the share of this speed at which all devices together moved so many bytes. */
        double shareOf(long bytes, double micros) {
            return bytes / (micros * 1e3) / (gbps * devices);
        }
    }

    CopyBaseline(JobRanks jobRanks) {
        this.jobRanks = jobRanks;
        onGpu = jobRanks.first().device().asynchronous();
    }

    /** Allocates the buffers, and touches their pages. No call may be in flight. */
    void allocate() {
        jobRanks.run(rank -> {
            // A launcher may bind each process to a core, and then its count of cores says nothing of the machine.
            boolean hasCore = !jobRanks.isOneMachine()
                    || rank.rank() < Runtime.getRuntime().availableProcessors();
            if (onGpu ? rank.rank() == 0 : hasCore) {
                Device device = rank.device();
                long bytes = onGpu && device.freeBytes() > 4 * LARGE ? LARGE : SMALL;
                Memory memory = device.allocate(2 * bytes, Memory.Sharing.THREADS);
                buffers.put(rank.rank(), memory);
                device.fill(memory.address(), (byte) 1, memory.bytes(), rank.stream());
                rank.synchronize();
            }
        });
    }

    /** Returns the best of a few tries, in rank 0's process. Every process calls it. */
    CopyRate measure(StepTimer stepTimer) {
        double micros = stepTimer.time(TRIES, List.of(this::copy)).bestMicros(0);
        List<long[]> facts = jobRanks
                .gather(rank -> {
                    Memory memory = buffers.get(rank.rank());
                    // A launcher gives each rank a GPU of its own, and may call each of them number 0.
                    int gpu = jobRanks.isOneMachine() ? rank.device().id().index() : rank.rank();
                    return Map.of("facts", HostTensor.ofLongs(memory == null ? 0 : memory.bytes(), onGpu ? gpu : 0));
                })
                .stream()
                .flatMap(sent -> sent.values().stream().map(HostTensor::longs))
                .toList();
        return new CopyRate(
                facts.stream().mapToLong(fact -> fact[0]).sum() / (micros * 1e3),
                facts.stream().mapToLong(fact -> fact[1]).distinct().count());
    }

    /** Keeps rank 0's stream busy for at least so long, if this process has it. */
    void delay(long nanos) {
        Memory memory = buffers.get(0);
        for (long bytes = 0; memory != null && bytes < nanos * FASTEST_COPY; bytes += memory.bytes()) {
            copy(jobRanks.first());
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
