package io.ep4j.internal.protocol;

import io.ep4j.internal.abi.Kernel;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.abi.Task;
import org.jspecify.annotations.Nullable;

/**
 * A protocol: the steps of each half of a call, in order. The caller fills in the arguments first, and calls {@link
 * #launch()} last. Steps share a launch where they can, so a whole call in one island is one kernel.
 */
abstract class Schedule {
    final StepBlock step;
    final Chunking chunking;
    final boolean networked;
    private final int blocks;
    private final Tuning tuning;
    private final LaneStream stream;

    private Kernel kernel = Kernel.DISPATCH;
    private int tasks;
    private int chunk;
    private boolean last;

    Schedule(StepBlock step, Chunking chunking, int blocks, LaneMemory memory, Tuning tuning, LaneStream stream) {
        this.stream = stream;
        this.step = step;
        this.chunking = chunking;
        this.blocks = blocks;
        this.tuning = tuning;
        networked = memory.network() != null;
    }

    abstract void sendDispatch();

    abstract void receiveDispatch();

    abstract void sendCombine();

    abstract void receiveCombine();

    /** Starts a call, and returns the argument block for the rest of its arguments. */
    final Struct<StepField> begin(int ticket, int signature, int tokens, @Nullable String complaint) {
        step.fields.set(StepField.TICKET, ticket);
        step.fields.set(StepField.SIGNATURE, signature);
        step.fields.set(StepField.TOKENS, tokens);
        step.refuse(complaint);
        return step.fields;
    }

    final void stageOutputs() {
        send(Task.STAGE, 0, false);
        launch();
    }

    /** Adds a step that waits for no peer. */
    final void send(Task task, int taskChunk, boolean isLast) {
        if (task.kernel() != kernel || taskChunk != chunk || tuning.lockstep() != null) {
            launch();
        }
        kernel = task.kernel();
        tasks |= 1 << task.ordinal();
        chunk = taskChunk;
        last |= isLast;
        // The network takes a step's puts when its kernel ends.
        if (networked && task.posts()) {
            launch();
            step.drain(false, stream.current());
        }
    }

    /** Adds a step that starts by waiting for peers. */
    final void receive(Task task, int taskChunk, boolean isLast) {
        // In lockstep no kernel starts until all that it waits for have ended, so a tool may run them one at a time.
        Runnable barrier = tuning.lockstep();
        if (barrier != null) {
            launch();
            stream.synchronize();
            barrier.run();
        }
        send(task, taskChunk, isLast);
    }

    /** Launches the steps added since the last launch, as one kernel. */
    final void launch() {
        if (tasks == 0) {
            return;
        }
        step.fields.set(StepField.TASKS, tasks);
        step.fields.set(StepField.CHUNK, chunk);
        step.fields.set(StepField.LAST, last);
        tasks = 0;
        last = false;
        step.launch(kernel, blocks, stream.current());
    }
}
