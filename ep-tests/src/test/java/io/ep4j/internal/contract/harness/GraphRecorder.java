package io.ep4j.internal.contract.harness;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.Lane;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.List;

/**
 * Captures calls in CUDA graphs, and owns those graphs. The CPU has no graphs, so there a replay makes the calls again.
 */
public final class GraphRecorder implements AutoCloseable {
    private final TestGroup testGroup;
    private final List<Device.Graph> graphs = new ArrayList<>();

    public GraphRecorder(TestGroup testGroup) {
        this.testGroup = testGroup;
    }

    public List<RecordedStep> recordSteps(Inputs.Stored inputs, DispatchOptions options) {
        return recordSteps(testGroup.prepare(inputs, options));
    }

    public List<RecordedStep> recordSteps(List<RankStep> steps) {
        return testGroup.mapOnCallingThread(rank -> new RecordedStep(steps.get(rank.rank()), this));
    }

    /** Captures a rank's calls on a lane, and returns the action that replays them. */
    public Runnable record(ExpertGroup rank, Lane lane, Runnable calls) {
        if (!rank.device().asynchronous()) {
            return calls;
        }
        Device.Graph graph = rank.device().capture(lane.stream(), calls);
        graphs.add(graph);
        return () -> graph.launch(lane.stream());
    }

    @Override
    public void close() {
        graphs.forEach(Device.Graph::close);
    }
}
