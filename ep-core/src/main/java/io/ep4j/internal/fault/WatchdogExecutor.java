package io.ep4j.internal.fault;

import java.util.concurrent.Executor;

/** Gives each of a sentry's tasks a thread. They are few, and end when their sockets close, so none is kept idle. */
record WatchdogExecutor(int rank) implements Executor {
    private static final long STACK_BYTES = 256 << 10;

    @Override
    public void execute(Runnable task) {
        Thread thread = new Thread(null, task, "ep4j-sentry-" + rank, STACK_BYTES);
        thread.setDaemon(true);
        thread.start();
    }
}
