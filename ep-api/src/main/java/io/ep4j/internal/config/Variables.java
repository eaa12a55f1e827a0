package io.ep4j.internal.config;

import java.util.Map;

/**
 * The process's environment variables. A JVM reads them only once, but a C or Python program that holds the JVM goes on
 * changing them, so libep4j.so replaces them before each group opens.
 */
public final class Variables {
    private static volatile Map<String, String> current = System.getenv();

    private Variables() {}

    public static Map<String, String> current() {
        return current;
    }

    public static void replace(Map<String, String> variables) {
        current = Map.copyOf(variables);
    }
}
