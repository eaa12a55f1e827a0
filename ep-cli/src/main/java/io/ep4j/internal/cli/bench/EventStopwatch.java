package io.ep4j.internal.cli.bench;

import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.Team;
import io.ep4j.internal.cli.tensor.HostTensor;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.LongConsumer;

/**
 * Times calls that do not block, by the devices' events. One thread enqueues a few steps for every rank while the streams
 * are held up by other work, so what is timed never waits for the host to launch it.
 */
final class EventStopwatch implements Stopwatch {
    private static final int STEPS_AHEAD = 4;
    private static final long MAX_DELAY_NANOS = 50_000_000;

    private final Team team;
    private final LongConsumer delay;
    private long enqueueNanos;

    /**
     * Makes a stopwatch.
     *
     * @param delay puts at least so many nanoseconds of work on the stream of the team's first rank
     */
    EventStopwatch(Team team, LongConsumer delay) {
        this.team = team;
        this.delay = delay;
    }

    @Override
    public Laps time(int steps, List<Consumer<ExpertGroup>> phases) {
        List<Track> tracks = new ArrayList<>();
        try {
            team.ranks().forEach(rank -> tracks.add(new Track(rank, phases.size(), steps)));
            for (int done = 0; done < steps; done += STEPS_AHEAD) {
                int laps = Math.min(STEPS_AHEAD, steps - done) * phases.size();
                enqueue(tracks, phases, laps);
                // A graph's launch is no call of the group's, so check() alone would not wait for it.
                team.ranks().forEach(ExpertGroup::synchronize);
                team.ranks().forEach(ExpertGroup::check);
                for (Track track : tracks) {
                    track.read(firstOnDevice(tracks, track), done * phases.size(), laps);
                }
            }
        } finally {
            tracks.forEach(track -> track.events.forEach(Device.Event::close));
        }
        return Laps.gather(team, steps, phases.size(), rank -> {
            Track track = tracks.get(team.indexOf(rank));
            return new Laps.Marks(firstOnDevice(tracks, track).rank.rank(), HostTensor.ofLongs(track.nanos));
        });
    }

    private void enqueue(List<Track> tracks, List<Consumer<ExpertGroup>> phases, int laps) {
        delay.accept(Math.min(2 * enqueueNanos, MAX_DELAY_NANOS));
        long start = System.nanoTime();
        tracks.forEach(track -> track.end(-1).record(track.rank.stream()));
        for (int lap = 0; lap < laps; lap++) {
            team.meetOtherProcesses();
            for (Track track : tracks) {
                long stream = track.rank.stream();
                for (Track other : tracks) {
                    other.end(lap - 1).holdBack(stream);
                }
                track.start(lap).record(stream);
                phases.get(lap % phases.size()).accept(track.rank);
                track.end(lap).record(stream);
            }
        }
        enqueueNanos = System.nanoTime() - start;
    }

    /** Events can be compared only within a device. */
    private static Track firstOnDevice(List<Track> tracks, Track track) {
        return tracks.stream()
                .filter(other ->
                        other.rank.device().id().equals(track.rank.device().id()))
                .findFirst()
                .orElseThrow();
    }

    /** One rank's events, and the times read from them. */
    private static final class Track {
        final ExpertGroup rank;
        final List<Device.Event> events = new ArrayList<>();
        final long[] nanos;

        Track(ExpertGroup rank, int phases, int steps) {
            this.rank = rank;
            nanos = new long[2 * steps * phases];
            for (int i = 0; i <= 2 * STEPS_AHEAD * phases; i++) {
                events.add(rank.device().createEvent());
            }
        }

        Device.Event start(int lap) {
            return events.get(2 * lap + 1);
        }

        /** The end of lap -1 is the point from which a batch of steps is enqueued. */
        Device.Event end(int lap) {
            return events.get(2 * lap + 2);
        }

        void read(Track clock, int firstLap, int laps) {
            for (int lap = 0; lap < laps; lap++) {
                nanos[2 * (firstLap + lap)] = Math.round(1e3 * start(lap).microsSince(clock.start(lap)));
                nanos[2 * (firstLap + lap) + 1] = Math.round(1e3 * end(lap).microsSince(clock.start(lap)));
            }
        }
    }
}
