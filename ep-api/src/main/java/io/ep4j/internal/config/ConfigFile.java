package io.ep4j.internal.config;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigException;
import com.typesafe.config.ConfigFactory;
import com.typesafe.config.ConfigIncludeContext;
import com.typesafe.config.ConfigIncluder;
import com.typesafe.config.ConfigObject;
import com.typesafe.config.ConfigParseOptions;
import com.typesafe.config.ConfigResolveOptions;
import com.typesafe.config.ConfigResolver;
import com.typesafe.config.ConfigValue;
import com.typesafe.config.ConfigValueFactory;
import io.ep4j.BadConfigException;
import io.ep4j.internal.text.Format;
import java.nio.file.Path;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * Reads a user's config file. An {@code include} is looked up beside the including file, and a missing file is an
 * error, where HOCON would read it as empty. A substitution such as <code>${NAME}</code> is filled from the given
 * environment variables.
 *
 * @param depth how many includes have led to this file
 */
record ConfigFile(Path file, Map<String, String> environment, int depth) implements ConfigIncluder, ConfigResolver {
    private static final int MAX_INCLUDE_DEPTH = 16;

    /** Returns the file's contents, with its includes and substitutions resolved. */
    static Config read(Path file, Map<String, String> environment) {
        ConfigFile top = new ConfigFile(file, environment, 0);
        try {
            return top.parse().resolve(ConfigResolveOptions.noSystem().appendResolver(top));
        } catch (ConfigException e) {
            throw new BadConfigException(Format.messageOf(e), e);
        }
    }

    private Config parse() {
        ConfigParseOptions options = ConfigParseOptions.defaults().setOriginDescription(file.toString());
        return ConfigFactory.parseString(String.join("\n", TextFiles.lines(file)), options.setIncluder(this));
    }

    @Override
    public ConfigObject include(ConfigIncludeContext context, String name) {
        if (depth == MAX_INCLUDE_DEPTH) {
            throw new BadConfigException(file + " includes " + name + " in a cycle; remove one of the includes");
        }
        return new ConfigFile(file.resolveSibling(name), environment, depth + 1)
                .parse()
                .root();
    }

    @Override
    public @Nullable ConfigValue lookup(String name) {
        String value = environment.get(name);
        return value == null ? null : ConfigValueFactory.fromAnyRef(value, "environment variable " + name);
    }

    @Override
    public ConfigIncluder withFallback(ConfigIncluder fallback) {
        return this;
    }

    @Override
    public ConfigResolver withFallback(ConfigResolver fallback) {
        return this;
    }
}
