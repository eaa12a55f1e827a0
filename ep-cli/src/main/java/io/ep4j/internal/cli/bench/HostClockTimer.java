package io.ep4j.internal.cli.bench;

import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.List;
import java.util.function.Consumer;

/** Times calls that block, each rank on its own thread, by the host's monotonic clock, which its processes share. */
record HostClockTimer(JobRanks team) implements StepTimer {
    @Override
    public Timings time(int steps, List<Consumer<ExpertGroup>> phases) {
        SpinBarrier line = new SpinBarrier(team.ranks().size());
        List<long[]> marks = team.map(rank -> {
            long[] nanos = new long[2 * steps * phases.size()];
            try {
                for (int lap = 0; lap < steps * phases.size(); lap++) {
                    Consumer<ExpertGroup> phase = phases.get(lap % phases.size());
                    // The first meeting may have to wake a process; all are awake for the second, and leave it
                    // together.
                    team.processBarrier();
                    team.processBarrier();
                    rank.synchronize();
                    if (!line.await()) {
                        break;
                    }
                    nanos[2 * lap] = System.nanoTime();
                    phase.accept(rank);
                    rank.synchronize();
                    nanos[2 * lap + 1] = System.nanoTime();
                }
                rank.check();
            } catch (RuntimeException | Error e) {
                line.abort();
                throw e;
            }
            return nanos;
        });
        return Timings.gather(team, steps, phases.size(), rank -> {
            int host = team.isOneMachine()
                    ? 0
                    : rank.plan().sites().get(rank.rank()).host();
            return new Timings.Timestamps(host, HostTensor.ofLongs(marks.get(team.indexOf(rank))));
        });
    }
}
