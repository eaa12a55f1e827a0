package io.ep4j.internal.cli.bench;

import io.ep4j.ExpertGroup;
import io.ep4j.internal.cli.job.JobRanks;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;

/** Captures CUDA graphs for the ranks of this process, and owns those graphs. */
final class RankGraphs implements AutoCloseable {
    private final List<Device.Graph> graphs = new ArrayList<>();

    /** Captures one graph of {@code work} for each rank, and returns the task that launches a rank's graph. */
    Consumer<ExpertGroup> capture(JobRanks job, Consumer<ExpertGroup> work) {
        int first = graphs.size();
        job.ranks().forEach(rank -> graphs.add(rank.device().capture(rank.stream(), () -> work.accept(rank))));
        return rank -> graphs.get(first + job.indexOf(rank)).launch(rank.stream());
    }

    @Override
    public void close() {
        graphs.forEach(Device.Graph::close);
    }
}
