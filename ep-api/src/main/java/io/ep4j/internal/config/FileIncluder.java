package io.ep4j.internal.config;

import com.typesafe.config.ConfigFactory;
import com.typesafe.config.ConfigIncludeContext;
import com.typesafe.config.ConfigIncluder;
import com.typesafe.config.ConfigObject;
import com.typesafe.config.ConfigParseOptions;
import io.ep4j.BadConfigException;
import java.nio.file.Path;

/** Parses a config file, and those that it includes from beside it. A missing one is an error, not an empty file. */
record FileIncluder(Path file, int depth) implements ConfigIncluder {
    private static final int DEEPEST = 16;

    ConfigObject parse() {
        ConfigParseOptions options = ConfigParseOptions.defaults()
                .setOriginDescription(file.toString())
                .setIncluder(this);
        return ConfigFactory.parseString(String.join("\n", TextFiles.lines(file)), options)
                .root();
    }

    @Override
    public ConfigObject include(ConfigIncludeContext context, String what) {
        if (depth == DEEPEST) {
            throw new BadConfigException(file + " includes " + what + " in a circle; remove one of the includes");
        }
        return new FileIncluder(file.resolveSibling(what), depth + 1).parse();
    }

    @Override
    public ConfigIncluder withFallback(ConfigIncluder fallback) {
        return this;
    }
}
