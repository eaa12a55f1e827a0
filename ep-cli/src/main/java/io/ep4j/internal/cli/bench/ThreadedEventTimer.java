package io.ep4j.internal.cli.bench;

import io.ep4j.DeviceId;
import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.LongConsumer;

/**
 * Times calls that enqueue work on a GPU but also wait on the host for other ranks, so that each rank needs its own
 * thread. The times come from device events.
 *
 * <p>Before each run of a task, when all threads are awake, other work holds up the streams. Each device's start event
 * follows that work, and all ranks on the device wait for it. The threads enqueue their first kernels meanwhile, so the
 * time includes neither waking a thread nor the first launch. It does include everything that a task does after it has
 * waited for a kernel.
 *
 * <p>Each rank records its own end event. A shared end event, as in {@link EventTimer}, would have to wait for the
 * threads to meet again, and that meeting would be measured too.
 *
 * @param delay enqueues at least the given nanoseconds of work on the stream of this process's first rank
 */
record ThreadedEventTimer(JobRanks job, LongConsumer delay) implements StepTimer {
    /**
     * Long enough for every thread to launch a kernel, and short enough that a thread does not fall asleep while it
     * waits for that kernel. A delay that is too short can only lengthen the measured time.
     */
    private static final long DELAY_NANOS = 500_000;

    @Override
    public Timings time(int steps, List<Consumer<ExpertGroup>> tasks) {
        SpinBarrier barrier = new SpinBarrier(job.ranks().size());
        try (Events events = new Events()) {
            events.create();
            List<long[]> timestamps = job.map(rank -> {
                try {
                    return timeRank(rank, steps, tasks, barrier, events);
                } catch (RuntimeException | Error e) {
                    barrier.abort();
                    throw e;
                }
            });
            // Each device has its own clock, whose id is the device's first rank.
            List<Long> clocks =
                    job.gatherLong(rank -> events.startOf(rank).firstRank().rank());
            return new Timings(steps, tasks.size(), clocks, job.gatherLongs(rank -> timestamps.get(job.indexOf(rank))));
        }
    }

    /** Returns the start and the end of each run, relative to the run's start event. */
    private long[] timeRank(
            ExpertGroup rank, int steps, List<Consumer<ExpertGroup>> tasks, SpinBarrier barrier, Events events) {
        Device.Event start = events.startOf(rank).event();
        Device.Event end = events.ends.get(job.indexOf(rank));
        long[] nanos = new long[2 * steps * tasks.size()];
        rank.synchronize();
        for (int run = 0; run < steps * tasks.size() && barrier.await(events::enqueueStarts); run++) {
            start.holdBack(rank.stream());
            tasks.get(run % tasks.size()).accept(rank);
            end.record(rank.stream());
            // Polling the stream takes the driver's locks, so no thread polls while another has kernels to launch.
            if (!barrier.await()) {
                break;
            }
            rank.synchronize();
            rank.check();
            nanos[2 * run + 1] = Math.round(1e3 * end.microsSince(start));
        }
        return nanos;
    }

    /** A device's start event, which is recorded on the stream of the device's first rank. */
    private record Start(ExpertGroup firstRank, Device.Event event) {}

    /** The events of a run. Every run reuses them. */
    private final class Events implements AutoCloseable {
        private final Device.Event delayEnd = job.first().device().createEvent(false);
        private final Map<DeviceId, Start> starts = new LinkedHashMap<>();
        private final List<Device.Event> ends = new ArrayList<>();

        void create() {
            for (ExpertGroup rank : job.ranks()) {
                Device device = rank.device();
                starts.computeIfAbsent(device.id(), id -> new Start(rank, device.createEvent(true)));
                ends.add(device.createEvent(true));
            }
        }

        Start startOf(ExpertGroup rank) {
            return Objects.requireNonNull(starts.get(rank.device().id()));
        }

        /** Enqueues the delay, and each device's start event after it. All streams must be idle. */
        void enqueueStarts() {
            delay.accept(DELAY_NANOS);
            job.processBarrier();
            delayEnd.record(job.first().stream());
            for (Start start : starts.values()) {
                delayEnd.holdBack(start.firstRank().stream());
                start.event().record(start.firstRank().stream());
            }
        }

        @Override
        public void close() {
            delayEnd.close();
            starts.values().forEach(start -> start.event().close());
            ends.forEach(Device.Event::close);
        }
    }
}
