package io.ep4j.internal.protocol;

import io.ep4j.CombineOptions;
import io.ep4j.Layout;
import io.ep4j.Tensor;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;

/** A lane's combines: it has each one's arguments judged, and hands them to the schedule of its batch. */
final class LaneCombines {
    private final ExpertLane lane;
    private final Capacity capacity;
    private final ArgumentRules rules;

    LaneCombines(ExpertLane lane, Capacity capacity, ArgumentRules rules) {
        this.lane = lane;
        this.capacity = capacity;
        this.rules = rules;
    }

    /** Starts the combine of a batch that has been received, and returns its ticket. */
    int start(Batch open, Tensor result, CombineOptions options) {
        lane.describe(open);
        lane.loans
                .renew()
                .add(result)
                .add(options.outputs())
                .add(options.bias())
                .add(options.weightGradients());
        if (open.kept != null) {
            lane.loans.add(open.kept.lease());
        }
        if (open.kept != null && open.kept.isClosed()) {
            throw lane.misuse("the batch's handle is closed; keep it open until the batch is combined");
        }
        BatchShape shape = open.shape;
        Tensor outputs = options.outputs() != null ? options.outputs() : shape.outputs;
        String badResult = rules.result(result, open.tokens);
        String complaint = badResult != null ? badResult : rules.outputs(outputs, shape.outputs);
        complaint = complaint != null ? complaint : rules.extras(options, open.tokens);
        boolean bundled = shape.format.layout() != Layout.TOKEN;
        boolean weighted = bundled && options.weighted();
        boolean gradients = options.weightGradients() != null;
        int signature = (weighted ? CallArguments.WEIGHTED : 0) | (gradients ? CallArguments.GRADIENTS : 0);
        int ticket = lane.ticket();
        Struct<StepField> step = open.schedule.begin(ticket, signature, badResult == null ? open.tokens : 0, complaint);
        step.set(StepField.WEIGHTED, weighted);
        step.set(StepField.REPLY_BYTES, capacity.replyBytes(gradients));
        CallArguments.result(step, badResult == null ? result : shape.outputs);
        CallArguments.outputs(step, complaint == null ? outputs : shape.outputs);
        CallArguments.extras(step, complaint == null ? options : CombineOptions.defaults());
        open.stage = Batch.Stage.COMBINING;
        if (complaint == null && !ArgumentRules.isSameMemory(outputs, shape.outputs)) {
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
