package io.ep4j.internal.embedding;

import java.util.function.Consumer;
import java.util.function.Supplier;

/** Runs the calls that wait on sockets and locks: opening, shrinking, changing a placement, and closing. */
public final class ColdCalls {
    private ColdCalls() {}

    /** Returns the task's result, or throws what it throws. {@code discard} gets a result that nobody waits for. */
    public static <T> T call(Supplier<T> task, Consumer<T> discard) {
        return task.get();
    }

    /** Does {@link #call} for a task with no result. */
    public static void run(Runnable task) {
        task.run();
    }
}
