package io.ep4j.internal.cli.bench;

import io.ep4j.DeviceId;
import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.LongConsumer;

/**
 * Times non-blocking calls with device events. One thread enqueues a few steps for every rank while other work holds up
 * the streams, so the timed work never waits for the host to launch it.
 *
 * <p>For each run of a task, a device has one start event, which all its ranks wait for, and one end event, which waits
 * for all its ranks. A GPU spends about 3 microseconds on each timed event, one stream after another. With a pair of
 * events for each rank, the measurement would mostly be of the events.
 */
final class EventTimer implements StepTimer {
    private static final int STEPS_AHEAD = 4;
    private static final long MAX_DELAY_NANOS = 50_000_000;

    private final JobRanks job;
    private final LongConsumer delay;
    private long enqueueNanos;

    /**
     * Creates a timer.
     *
     * @param delay enqueues at least the given nanoseconds of work on the stream of this process's first rank
     */
    EventTimer(JobRanks job, LongConsumer delay) {
        this.job = job;
        this.delay = delay;
    }

    @Override
    public Timings time(int steps, List<Consumer<ExpertGroup>> tasks) {
        Map<DeviceId, DeviceTimeline> timelines = new LinkedHashMap<>();
        Function<ExpertGroup, DeviceTimeline> timelineOf = rank ->
                timelines.computeIfAbsent(rank.device().id(), id -> new DeviceTimeline(rank, tasks.size(), steps));
        try {
            job.ranks().forEach(rank -> timelineOf.apply(rank).ranks.add(rank));
            for (int done = 0; done < steps; done += STEPS_AHEAD) {
                int runs = Math.min(STEPS_AHEAD, steps - done) * tasks.size();
                enqueue(timelines.values(), tasks, runs);
                // The group does not know of a graph's launch, so check() alone would not wait for it.
                job.ranks().forEach(ExpertGroup::synchronize);
                job.ranks().forEach(ExpertGroup::check);
                int firstRun = done * tasks.size();
                timelines.values().forEach(timeline -> timeline.read(firstRun, runs));
            }
        } finally {
            timelines.values().forEach(DeviceTimeline::close);
        }
        // Each device has its own clock, whose id is the device's first rank.
        List<Long> clocks =
                job.gatherLong(rank -> timelineOf.apply(rank).ranks.get(0).rank());
        return new Timings(steps, tasks.size(), clocks, job.gatherLongs(rank -> timelineOf.apply(rank).nanos));
    }

    private void enqueue(Collection<DeviceTimeline> timelines, List<Consumer<ExpertGroup>> tasks, int runs) {
        delay.accept(Math.min(2 * enqueueNanos, MAX_DELAY_NANOS));
        long start = System.nanoTime();
        timelines.forEach(timeline -> timeline.finish(-1));
        for (int run = 0; run < runs; run++) {
            job.processBarrier();
            for (DeviceTimeline timeline : timelines) {
                for (DeviceTimeline other : timelines) {
                    other.end(run - 1).holdBack(timeline.stream);
                }
                timeline.enqueue(run, tasks.get(run % tasks.size()));
            }
        }
        enqueueNanos = System.nanoTime() - start;
    }

    /**
     * One device's ranks and events, and the times read from the events. The events are recorded on the first rank's
     * stream.
     */
    private static final class DeviceTimeline {
        final List<ExpertGroup> ranks = new ArrayList<>();
        final long stream;
        final long[] nanos;
        private final List<Device.Event> events = new ArrayList<>();
        private final Device.Event join;

        DeviceTimeline(ExpertGroup first, int tasks, int steps) {
            stream = first.stream();
            nanos = new long[2 * steps * tasks];
            join = first.device().createEvent(false);
            for (int i = 0; i <= 2 * STEPS_AHEAD * tasks; i++) {
                events.add(first.device().createEvent(true));
            }
        }

        void enqueue(int run, Consumer<ExpertGroup> task) {
            start(run).record(stream);
            for (ExpertGroup rank : ranks) {
                start(run).holdBack(rank.stream());
                task.accept(rank);
            }
            finish(run);
        }

        void finish(int run) {
            for (ExpertGroup rank : ranks.subList(1, ranks.size())) {
                join.record(rank.stream());
                join.holdBack(stream);
            }
            end(run).record(stream);
        }

        Device.Event start(int run) {
            return events.get(2 * run + 1);
        }

        /**
         * Returns a run's end event. The end of run -1 marks the point at which a group of enqueued steps may start.
         */
        Device.Event end(int run) {
            return events.get(2 * run + 2);
        }

        void read(int firstRun, int runs) {
            for (int run = 0; run < runs; run++) {
                nanos[2 * (firstRun + run) + 1] = Math.round(1e3 * end(run).microsSince(start(run)));
            }
        }

        void close() {
            join.close();
            events.forEach(Device.Event::close);
        }
    }
}
