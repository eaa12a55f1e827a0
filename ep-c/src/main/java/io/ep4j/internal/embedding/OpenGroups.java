package io.ep4j.internal.embedding;

import com.google.common.util.concurrent.Uninterruptibles;
import io.ep4j.ExpertGroup;
import io.ep4j.internal.concurrent.Threads;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.slf4j.LoggerFactory;

/**
 * The groups to close when the program exits. A rank that merely vanished would take its undelivered puts with it, and
 * the other ranks would count it as dead.
 */
public final class OpenGroups {
    private static final Set<ExpertGroup> GROUPS = ConcurrentHashMap.newKeySet();

    private OpenGroups() {}

    public static void add(ExpertGroup group) {
        GROUPS.add(group);
        // Exit handlers run in reverse order, and opening this group may have registered those of CUDA or UCX.
        Program.registerExitHandler();
    }

    public static void remove(ExpertGroup group) {
        GROUPS.remove(group);
    }

    /** Closes the groups side by side, since one may wait for another. Each gets as long as its timeout. */
    static void closeAll() {
        Map<Thread, Long> deadlines = new HashMap<>();
        for (ExpertGroup group : GROUPS) {
            Thread thread = Threads.factory("exit").newThread(() -> close(group));
            thread.start();
            deadlines.put(thread, System.nanoTime() + group.timeout().toNanos());
        }
        deadlines.forEach((thread, deadline) ->
                Uninterruptibles.joinUninterruptibly(thread, deadline - System.nanoTime(), TimeUnit.NANOSECONDS));
    }

    private static void close(ExpertGroup group) {
        try {
            group.close();
        } catch (RuntimeException e) {
            LoggerFactory.getLogger(OpenGroups.class).debug("Closing a group at exit: {}", e.toString());
        }
    }
}
