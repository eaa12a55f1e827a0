package io.ep4j.internal.cli.bench;

import io.ep4j.ExpertGroup;
import java.util.List;
import java.util.function.Consumer;

/** Times work that all ranks do together. */
interface StepTimer {
    /**
     * Runs the tasks in order, {@code steps} times, and times each run of each task. No rank starts a task before all
     * ranks have finished the previous task, and all work is finished when this returns. Every process must call it.
     */
    Timings time(int steps, List<Consumer<ExpertGroup>> tasks);
}
