package io.ep4j.internal.cli.bench;

import io.ep4j.DeviceId;
import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.LongConsumer;

/**
 * Times calls that do not block, by the devices' events. One thread enqueues a few steps for every rank while the streams
 * are held up by other work, so what is timed never waits for the host to launch it.
 *
 * <p>A device has one start event, which all its ranks wait for, and one end event, which waits for them all. A GPU takes
 * about 3 microseconds over each timed event, one stream after another, so a pair for each rank would time the events.
 */
final class EventTimer implements StepTimer {
    private static final int STEPS_AHEAD = 4;
    private static final long MAX_DELAY_NANOS = 50_000_000;

    private final JobRanks jobRanks;
    private final LongConsumer delay;
    private long enqueueNanos;

    /**
     * Makes a stopwatch.
     *
     * @param delay puts at least so many nanoseconds of work on the stream of the team's first rank
     */
    EventTimer(JobRanks jobRanks, LongConsumer delay) {
        this.jobRanks = jobRanks;
        this.delay = delay;
    }

    @Override
    public Timings time(int steps, List<Consumer<ExpertGroup>> phases) {
        Map<DeviceId, DeviceTimeline> tracks = new LinkedHashMap<>();
        try {
            for (ExpertGroup rank : jobRanks.ranks()) {
                tracks.computeIfAbsent(rank.device().id(), id -> new DeviceTimeline(rank, phases.size(), steps))
                        .ranks
                        .add(rank);
            }
            for (int done = 0; done < steps; done += STEPS_AHEAD) {
                int laps = Math.min(STEPS_AHEAD, steps - done) * phases.size();
                enqueue(tracks.values(), phases, laps);
                // A graph's launch is no call of the group's, so check() alone would not wait for it.
                jobRanks.ranks().forEach(ExpertGroup::synchronize);
                jobRanks.ranks().forEach(ExpertGroup::check);
                for (DeviceTimeline deviceTimeline : tracks.values()) {
                    deviceTimeline.read(done * phases.size(), laps);
                }
            }
        } finally {
            tracks.values().forEach(DeviceTimeline::close);
        }
        return Timings.gather(jobRanks, steps, phases.size(), rank -> {
            DeviceTimeline deviceTimeline =
                    Objects.requireNonNull(tracks.get(rank.device().id()));
            return new Timings.Timestamps(deviceTimeline.ranks.get(0).rank(), HostTensor.ofLongs(deviceTimeline.nanos));
        });
    }

    private void enqueue(Collection<DeviceTimeline> tracks, List<Consumer<ExpertGroup>> phases, int laps) {
        delay.accept(Math.min(2 * enqueueNanos, MAX_DELAY_NANOS));
        long start = System.nanoTime();
        tracks.forEach(deviceTimeline -> deviceTimeline.finish(-1));
        for (int lap = 0; lap < laps; lap++) {
            jobRanks.processBarrier();
            for (DeviceTimeline deviceTimeline : tracks) {
                for (DeviceTimeline other : tracks) {
                    other.end(lap - 1).holdBack(deviceTimeline.stream);
                }
                deviceTimeline.run(lap, phases.get(lap % phases.size()));
            }
        }
        enqueueNanos = System.nanoTime() - start;
    }

    /** One device's ranks and events, and the times read from them. The events go on the first rank's stream. */
    private static final class DeviceTimeline {
        final List<ExpertGroup> ranks = new ArrayList<>();
        final long stream;
        final long[] nanos;
        private final List<Device.Event> events = new ArrayList<>();
        private final Device.Event join;

        DeviceTimeline(ExpertGroup first, int phases, int steps) {
            stream = first.stream();
            nanos = new long[2 * steps * phases];
            join = first.device().createEvent(false);
            for (int i = 0; i <= 2 * STEPS_AHEAD * phases; i++) {
                events.add(first.device().createEvent(true));
            }
        }

        void run(int lap, Consumer<ExpertGroup> phase) {
            start(lap).record(stream);
            for (ExpertGroup rank : ranks) {
                start(lap).holdBack(rank.stream());
                phase.accept(rank);
            }
            finish(lap);
        }

        void finish(int lap) {
            for (ExpertGroup rank : ranks.subList(1, ranks.size())) {
                join.record(rank.stream());
                join.holdBack(stream);
            }
            end(lap).record(stream);
        }

        Device.Event start(int lap) {
            return events.get(2 * lap + 1);
        }

        /** The end of lap -1 is the point from which a batch of steps is enqueued. */
        Device.Event end(int lap) {
            return events.get(2 * lap + 2);
        }

        void read(int firstLap, int laps) {
            for (int lap = 0; lap < laps; lap++) {
                nanos[2 * (firstLap + lap) + 1] = Math.round(1e3 * end(lap).microsSince(start(lap)));
            }
        }

        void close() {
            join.close();
            events.forEach(Device.Event::close);
        }
    }
}
