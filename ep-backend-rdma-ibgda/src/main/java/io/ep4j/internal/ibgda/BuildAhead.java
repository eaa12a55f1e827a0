package io.ep4j.internal.ibgda;

import com.typesafe.config.Config;
import io.ep4j.BadConfigException;
import io.ep4j.GroupOptions;
import io.ep4j.internal.config.Settings;
import java.util.Arrays;
import org.slf4j.LoggerFactory;

/**
 * A command that builds the drain module into the cache, for nodes that have no compiler. Its arguments are compute
 * capabilities, such as {@code 90 100}. It needs no GPU.
 */
public final class BuildAhead {
    private BuildAhead() {}

    public static void main(String[] arguments) {
        if (arguments.length == 0 || !Arrays.stream(arguments).allMatch(argument -> argument.matches("\\d{2,3}"))) {
            throw new BadConfigException("name the GPUs' compute capabilities, such as 90 100");
        }
        Config config = Settings.load(GroupOptions.defaults());
        SearchPaths searchPaths = SearchPaths.current();
        DrainModule module = new DrainModule(searchPaths, NvshmemInstallation.find(searchPaths, config), config);
        for (String argument : arguments) {
            module.obtain(Integer.parseInt(argument));
            LoggerFactory.getLogger(BuildAhead.class).info("{} is ready", module.file(Integer.parseInt(argument)));
        }
    }
}
