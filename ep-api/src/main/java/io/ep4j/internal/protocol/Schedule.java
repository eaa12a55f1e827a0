package io.ep4j.internal.protocol;

import io.ep4j.internal.abi.StepField;
import io.ep4j.spi.Kernel;

/** A protocol: the kernels of each half of a call, in order. The caller fills in the step's arguments first. */
abstract class Schedule {
    final StepBlock step;
    final Chunking chunking;
    final boolean networked;
    private final int blocks;
    private final Tuning tuning;
    private final LaneStream stream;

    Schedule(StepBlock step, Chunking chunking, int blocks, LaneMemory memory, Tuning tuning, LaneStream stream) {
        this.stream = stream;
        this.step = step;
        this.chunking = chunking;
        this.blocks = blocks;
        this.tuning = tuning;
        networked = memory.network() != null;
    }

    /** Starts a dispatch, in which this many tokens need routing. */
    abstract void sendDispatch(int tokens);

    abstract void receiveDispatch();

    /**
     * Starts a combine.
     *
     * @param bundled whether the layout can give a token several rows on a rank
     */
    abstract void sendCombine(boolean bundled);

    abstract void receiveCombine();

    final void stageOutputs() {
        run(Kernel.STAGE, blocks, 0, false);
    }

    final void route(int tokens) {
        run(Kernel.ROUTE, Math.max(1, Math.min(blocks, chunking.tiles(tokens))), 0, false);
    }

    final void place() {
        letPeersCatchUp();
        run(Kernel.PLACE, 1, 0, false);
    }

    final void fold(boolean bundled) {
        run(Kernel.FOLD, bundled ? blocks : 1, 0, false);
    }

    /** Runs a kernel that waits for no peer, on the whole budget. */
    final void send(Kernel kernel, int chunk, boolean last) {
        run(kernel, blocks, chunk, last);
    }

    /** Runs a kernel that starts by waiting for peers, on the whole budget. */
    final void receive(Kernel kernel, int chunk, boolean last) {
        letPeersCatchUp();
        run(kernel, blocks, chunk, last);
    }

    private void run(Kernel kernel, int grid, int chunk, boolean last) {
        step.fields.set(StepField.CHUNK, chunk);
        step.fields.set(StepField.LAST, last);
        step.launch(kernel, grid, stream.current());
    }

    /** In lockstep no kernel starts until all that it waits for have ended, so a tool may run them one at a time. */
    private void letPeersCatchUp() {
        Runnable barrier = tuning.lockstep();
        if (barrier != null) {
            stream.synchronize();
            barrier.run();
        }
    }
}
