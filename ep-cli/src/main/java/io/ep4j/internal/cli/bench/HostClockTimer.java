package io.ep4j.internal.cli.bench;

import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.JobRanks;
import java.util.List;
import java.util.function.Consumer;

/**
 * Times blocking calls, with each rank on its own thread. It uses the host's monotonic clock, which all processes of a
 * host share.
 */
record HostClockTimer(JobRanks job) implements StepTimer {
    @Override
    public Timings time(int steps, List<Consumer<ExpertGroup>> tasks) {
        SpinBarrier barrier = new SpinBarrier(job.ranks().size());
        List<long[]> timestamps = job.map(rank -> {
            long[] nanos = new long[2 * steps * tasks.size()];
            try {
                for (int run = 0; run < steps * tasks.size(); run++) {
                    Consumer<ExpertGroup> task = tasks.get(run % tasks.size());
                    // The first barrier may have to wake a sleeping process. All processes are awake for the second
                    // barrier, so they leave it together.
                    job.processBarrier();
                    job.processBarrier();
                    rank.synchronize();
                    if (!barrier.await()) {
                        break;
                    }
                    nanos[2 * run] = System.nanoTime();
                    task.accept(rank);
                    rank.synchronize();
                    nanos[2 * run + 1] = System.nanoTime();
                }
                rank.check();
            } catch (RuntimeException | Error e) {
                barrier.abort();
                throw e;
            }
            return nanos;
        });
        List<Long> hosts = job.gatherLong(rank ->
                job.isOneMachine() ? 0 : rank.plan().sites().get(rank.rank()).host());
        return new Timings(steps, tasks.size(), hosts, job.gatherLongs(rank -> timestamps.get(job.indexOf(rank))));
    }
}
