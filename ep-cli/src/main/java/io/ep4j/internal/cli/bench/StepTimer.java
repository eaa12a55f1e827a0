package io.ep4j.internal.cli.bench;

import io.ep4j.ExpertGroup;
import java.util.List;
import java.util.function.Consumer;

/** Times work that all ranks do together. */
interface StepTimer {
    /**
     * Runs the phases in turn, {@code steps} times. No rank starts a phase before all have ended the one before, and all
     * work is done when this returns. Every process calls it.
     */
    Timings time(int steps, List<Consumer<ExpertGroup>> phases);
}
