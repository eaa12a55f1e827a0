package io.ep4j.internal.dispatch;

import io.ep4j.internal.abi.Kernel;
import io.ep4j.internal.abi.Phase;
import io.ep4j.internal.abi.StepField;
import io.ep4j.internal.abi.Struct;
import io.ep4j.internal.layout.Chunking;
import io.ep4j.internal.runtime.KernelArgs;
import io.ep4j.internal.runtime.LaunchConfig;
import io.ep4j.internal.runtime.QueueMemory;
import io.ep4j.internal.runtime.QueueStream;
import org.jspecify.annotations.Nullable;

/**
 * A protocol: the steps of each half of a call, in order. The caller fills in the arguments first, and calls {@link
 * #launch()} last. Steps share a launch where they can, so a whole call in one island is one kernel.
 */
abstract class Schedule {
    final KernelArgs step;
    final Chunking chunking;
    final boolean networked;
    private final int blocks;
    private final LaunchConfig launch;
    private final QueueStream stream;

    private Kernel kernel = Kernel.DISPATCH;
    private int tasks;
    private int chunk;
    private boolean last;

    Schedule(
            KernelArgs step,
            Chunking chunking,
            int blocks,
            QueueMemory memory,
            LaunchConfig launch,
            QueueStream stream) {
        this.stream = stream;
        this.step = step;
        this.chunking = chunking;
        this.blocks = blocks;
        this.launch = launch;
        networked = memory.network() != null;
    }

    abstract void sendDispatch();

    abstract void receiveDispatch();

    abstract void sendCombine();

    abstract void receiveCombine();

    /** Starts a call, and returns the argument block for the rest of its arguments. */
    final Struct<StepField> begin(int ticket, int signature, int tokens, @Nullable String complaint) {
        step.fields.set(StepField.HOST_SEQUENCE, ticket);
        step.fields.set(StepField.SIGNATURE, signature);
        step.fields.set(StepField.TOKENS, tokens);
        step.refuse(complaint);
        return step.fields;
    }

    final void stageOutputs() {
        send(Phase.COPY_OUTPUTS, 0, false);
        launch();
    }

    /** Adds a step that waits for no peer. */
    final void send(Phase phase, int taskChunk, boolean isLast) {
        if (phase.kernel() != kernel || taskChunk != chunk || launch.lockstep() != null) {
            launch();
        }
        kernel = phase.kernel();
        tasks |= 1 << phase.ordinal();
        chunk = taskChunk;
        last |= isLast;
        // The network takes a step's puts when its kernel ends.
        if (networked && phase.postsPuts()) {
            launch();
            step.drain(false, stream.current());
        }
    }

    /** Adds a step that starts by waiting for peers. */
    final void receive(Phase phase, int taskChunk, boolean isLast) {
        // In lockstep no kernel starts until all that it waits for have ended, so a tool may run them one at a time.
        Runnable barrier = launch.lockstep();
        if (barrier != null) {
            launch();
            stream.synchronize();
            barrier.run();
        }
        send(phase, taskChunk, isLast);
    }

    /** Launches the steps added since the last launch, as one kernel. */
    final void launch() {
        if (tasks == 0) {
            return;
        }
        step.fields.set(StepField.PHASES, tasks);
        step.fields.set(StepField.CHUNK, chunk);
        step.fields.set(StepField.LAST_LAUNCH, last);
        tasks = 0;
        last = false;
        step.launch(kernel, blocks, stream.current());
    }
}
