package io.ep4j.internal.dispatch;

import io.ep4j.internal.abi.CallField;
import io.ep4j.internal.abi.Kernel;
import io.ep4j.internal.abi.Phase;
import io.ep4j.internal.runtime.KernelArgs;
import io.ep4j.internal.runtime.QueueContext;
import io.ep4j.internal.runtime.QueueStream;
import org.jspecify.annotations.Nullable;

/**
 * A protocol, as the sequence of kernel phases in each half of a call. The lane writes the kernel arguments, adds one
 * or both halves, and then calls {@link #launch()}. Consecutive phases share a launch where they can, so a whole call
 * in one island is one kernel.
 */
abstract class Schedule {
    final KernelArgs args;
    final boolean networked;
    private final int blocks;
    private final QueueContext queue;
    private final @Nullable Runnable lockstep;
    private final QueueStream stream;

    // The launch that is being put together.
    private Kernel kernel = Kernel.DISPATCH;
    private int phases;
    private int chunk;
    private boolean last;

    Schedule(KernelArgs args, int blocks, QueueContext queue, QueueStream stream) {
        this.args = args;
        this.blocks = blocks;
        this.queue = queue;
        this.stream = stream;
        lockstep = queue.launch().lockstep();
        networked = queue.network() != null;
    }

    abstract void sendDispatch();

    abstract void receiveDispatch();

    abstract void sendCombine();

    abstract void receiveCombine();

    /**
     * Copies the caller's outputs into the window. The copy is a launch of its own, which ends before any row is
     * summed.
     */
    final void copyOutputs() {
        add(Phase.COPY_OUTPUTS, 0, false);
        launch();
    }

    /** Adds a phase that waits for no peer. {@link CallField#LAST_LAUNCH} says what {@code isLast} means. */
    final void add(Phase phase, int phaseChunk, boolean isLast) {
        if (phase.kernel() != kernel || phaseChunk != chunk || lockstep != null) {
            launch();
        }
        kernel = phase.kernel();
        phases |= 1 << phase.ordinal();
        chunk = phaseChunk;
        last |= isLast;
        // Some networks send a phase's puts only after its kernel has ended, so no later phase may share the launch.
        if (networked && phase.postsPuts()) {
            launch();
            queue.drainOutbox(false, stream.current());
        }
    }

    /** Adds a phase that starts by waiting for peers. */
    final void addWaiting(Phase phase, int phaseChunk, boolean isLast) {
        // In lockstep a kernel starts only after the kernels that it waits for have ended on every rank. A profiler or
        // sanitizer can then run kernels one at a time.
        if (lockstep != null) {
            launch();
            stream.synchronize();
            lockstep.run();
        }
        add(phase, phaseChunk, isLast);
    }

    /** Launches the phases that were added since the last launch, as one kernel. */
    final void launch() {
        if (phases == 0) {
            return;
        }
        args.call.set(CallField.PHASES, phases);
        args.call.set(CallField.CHUNK, chunk);
        args.call.set(CallField.LAST_LAUNCH, last);
        phases = 0;
        last = false;
        args.launch(kernel, blocks, stream.current());
    }
}
