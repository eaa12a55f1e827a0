package io.ep4j.internal.embedding;

import io.ep4j.internal.concurrent.WaitHook;
import io.ep4j.internal.config.Variables;
import io.ep4j.internal.device.jni.HostNative;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CancellationException;

/** The C or Python program that this JVM runs in. {@code runtime/program.cpp} has the native methods. */
final class Program {
    private Program() {}

    /** Is called once, when the JVM has started. The hook is the C function that the CPU's kernels run in a wait. */
    static void start(long kernelHook) {
        HostNative.setWaitHook(kernelHook);
        WaitHook.set(() -> {
            if (checkInterrupt()) {
                throw new CancellationException("the call was interrupted");
            }
        });
    }

    /** Is called when the program exits. */
    static void exit() {
        OpenGroups.closeAll();
        LogProvider.flush();
    }

    /** Catches up with what the program has changed: its environment variables, and the libraries that it has loaded. */
    static void refresh() {
        Map<String, String> variables = new HashMap<>();
        for (String entry : new String(readEnvironment(), StandardCharsets.UTF_8).split("\0")) {
            int equals = entry.indexOf('=');
            if (equals > 0) {
                variables.putIfAbsent(entry.substring(0, equals), entry.substring(equals + 1));
            }
        }
        Variables.replace(variables);
        chainSignalHandlers();
    }

    /** Returns the lowest level that the program wants, as one of the header's {@code EP4J_LOG_} values. */
    static native int logLevel();

    /** Passes a message in UTF-8 to the program's logger. */
    static native void log(int level, byte[] message);

    /** Makes {@link #exit} run before the exit handlers that have been registered so far. */
    static native void registerExitHandler();

    /** Returns the environment's entries, each followed by a zero. */
    private static native byte[] readEnvironment();

    /** Does {@code Call::check_interrupt}. */
    private static native boolean checkInterrupt();

    private static native void chainSignalHandlers();
}
