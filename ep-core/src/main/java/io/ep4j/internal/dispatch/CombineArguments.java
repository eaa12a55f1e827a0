package io.ep4j.internal.dispatch;

import io.ep4j.CombineOptions;
import io.ep4j.Layout;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.Capacity;

/** A lane's combines: it has each one's arguments judged, and hands them to the schedule of its batch. */
final class CombineArguments {
    private final ExpertLane lane;
    private final Capacity capacity;
    private final ArgumentChecks rules;

    CombineArguments(ExpertLane lane, Capacity capacity, ArgumentChecks rules) {
        this.lane = lane;
        this.capacity = capacity;
        this.rules = rules;
    }

    /** Starts the combine of a batch that has been received, and returns its ticket. */
    int start(Batch open, Tensor result, CombineOptions options) {
        lane.describe(open);
        lane.retained
                .renew()
                .add(result)
                .add(options.outputs())
                .add(options.bias())
                .add(options.weightGradients());
        if (open.kept != null) {
            lane.retained.add(open.kept.lease());
        }
        if (open.kept != null && open.kept.isClosed()) {
            throw lane.misuse("the batch's handle is closed; keep it open until the batch is combined");
        }
        BatchTensors shape = open.shape;
        Tensor outputs = options.outputs() != null ? options.outputs() : shape.outputs;
        String badResult = rules.result(result, open.tokens);
        String complaint = badResult != null ? badResult : rules.outputs(outputs, shape.outputs);
        complaint = complaint != null ? complaint : rules.extras(options, open.tokens);
        boolean bundled = shape.format.layout() != Layout.TOKEN;
        boolean weighted = bundled && options.weighted();
        boolean gradients = options.weightGradients() != null;
        int signature = (weighted ? TensorArguments.WEIGHTED : 0) | (gradients ? TensorArguments.GRADIENTS : 0);
        int ticket = lane.ticket();
        Struct<StepField> step = open.schedule.begin(ticket, signature, badResult == null ? open.tokens : 0, complaint);
        step.set(StepField.WEIGHTED, weighted);
        step.set(StepField.PARTIAL_SUM_BYTES, capacity.partialSumBytes(gradients));
        TensorArguments.result(step, badResult == null ? result : shape.outputs);
        TensorArguments.outputs(step, complaint == null ? outputs : shape.outputs);
        TensorArguments.extras(step, complaint == null ? options : CombineOptions.defaults());
        open.stage = Batch.Stage.COMBINING;
        if (complaint == null && !ArgumentChecks.isSameMemory(outputs, shape.outputs)) {
            open.schedule.stageOutputs();
        }
        open.schedule.sendCombine();
        if (complaint != null) {
            finish(open, ticket);
            throw lane.refused(complaint);
        }
        return ticket;
    }

    void finish(Batch open, int ticket) {
        if (open.stage == Batch.Stage.COMBINING) {
            open.stage = Batch.Stage.COMBINED;
        }
        open.schedule.receiveCombine();
        open.schedule.launch();
        lane.end(ticket);
    }
}
