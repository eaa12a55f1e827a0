package io.ep4j.internal.concurrent;

/**
 * What a thread runs, every 50 ms or more often, while it waits inside a call. libep4j.so runs its caller's interrupt
 * check there. The hook may abort a group, or throw, so the thread must not hold a lock that the watchdog needs.
 */
public final class WaitHook {
    /** The longest that a wait may block between two runs of the hook. */
    public static final long INTERVAL_NANOS = 50_000_000;

    private static volatile Runnable hook = () -> {};

    private WaitHook() {}

    public static void set(Runnable action) {
        hook = action;
    }

    public static void run() {
        hook.run();
    }
}
