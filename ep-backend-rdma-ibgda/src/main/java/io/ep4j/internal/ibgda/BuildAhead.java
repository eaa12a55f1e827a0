package io.ep4j.internal.ibgda;

import com.typesafe.config.Config;
import io.ep4j.BadConfigException;
import io.ep4j.GroupOptions;
import io.ep4j.internal.config.Settings;
import java.util.Arrays;
import org.slf4j.LoggerFactory;

/** Fills the cache with the drain module for the GPUs given, such as {@code 90 100}. It needs no GPU. */
public final class BuildAhead {
    private BuildAhead() {}

    public static void main(String[] arguments) {
        if (arguments.length == 0 || !Arrays.stream(arguments).allMatch(word -> word.matches("\\d{2,3}"))) {
            throw new BadConfigException("name the GPUs' compute capabilities, such as 90 100");
        }
        Config config = Settings.load(GroupOptions.defaults());
        SearchPaths searchPaths = SearchPaths.current();
        DrainModule module = new DrainModule(searchPaths, NvshmemInstallation.find(searchPaths, config), config);
        for (String word : arguments) {
            module.obtain(Integer.parseInt(word));
            LoggerFactory.getLogger(BuildAhead.class).info("{} is ready", module.file(Integer.parseInt(word)));
        }
    }
}
