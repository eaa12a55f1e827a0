package io.ep4j.internal.contract.harness;

import io.ep4j.DispatchOptions;
import io.ep4j.ExpertGroup;
import io.ep4j.Lane;
import io.ep4j.internal.cli.reference.Inputs;
import io.ep4j.spi.Device;
import java.util.ArrayList;
import java.util.List;

/** Records calls for replay, and owns their graphs. The CPU, which has none, makes the calls anew each time. */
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

    /** Returns what replays a rank's calls on a lane. */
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
