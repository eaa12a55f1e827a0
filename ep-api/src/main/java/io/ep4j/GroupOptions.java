package io.ep4j;

import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * How a group finds its ranks and its config. Immutable.
 *
 * @param settings config keys and their values as HOCON text, which win over every other layer
 */
public record GroupOptions(
        @Nullable String profile, @Nullable Path configFile, Map<String, String> settings) {
    public GroupOptions {
        settings = Map.copyOf(settings);
    }

    /** Returns options that leave everything to the launcher and the config. */
    public static GroupOptions defaults() {
        return new GroupOptions(null, null, Map.of());
    }

    public GroupOptions withProfile(String value) {
        return new GroupOptions(value, configFile, settings);
    }

    public GroupOptions withConfigFile(Path value) {
        return new GroupOptions(profile, value, settings);
    }

    /** Sets one config key, such as {@code path} to {@code proxy}. */
    public GroupOptions with(String key, String value) {
        Map<String, String> changed = new HashMap<>(settings);
        changed.put(key, value);
        return new GroupOptions(profile, configFile, changed);
    }
}
