package io.ep4j.internal.cli.job;

import io.ep4j.ExpertGroup;
import io.ep4j.LocalGroup;
import io.ep4j.internal.cli.tensor.HostTensor;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/** All ranks of a group, as threads of this process. */
record ThreadJobRanks(LocalGroup group) implements JobRanks {
    @Override
    public List<ExpertGroup> ranks() {
        return group.ranks();
    }

    @Override
    public <T> List<T> map(Function<ExpertGroup, T> task) {
        return group.map(task);
    }

    @Override
    public boolean isOneMachine() {
        return true;
    }

    @Override
    public List<Map<String, HostTensor>> gather(Function<ExpertGroup, Map<String, HostTensor>> task) {
        return group.map(task);
    }

    @Override
    public void processBarrier() {}

    @Override
    public void close() {
        group.close();
    }
}
