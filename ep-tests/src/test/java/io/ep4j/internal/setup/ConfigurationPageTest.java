package io.ep4j.internal.setup;

import static org.assertj.core.api.Assertions.assertThat;

import com.typesafe.config.ConfigFactory;
import io.ep4j.internal.config.Settings;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Assumptions;
import org.junit.jupiter.api.Test;

class ConfigurationPageTest {
    @Test
    void thePageHasEveryKeyOfEveryModuleWithItsDefault() throws IOException {
        Assumptions.assumeTrue(Files.exists(Path.of("../pom.xml")), "the docs are not in a bundle");
        Map<String, Object> documented = new TreeMap<>();
        Pattern.compile("(?m)^\\| `([a-z.-]+)` \\| `([^`]+)` \\|")
                .matcher(Files.readString(Path.of("../docs/configuration.md")))
                .results()
                .forEach(row -> documented.put(
                        row.group(1),
                        ConfigFactory.parseString("v = " + row.group(2)).getAnyRef("v")));
        Map<String, Object> defaults = new TreeMap<>();
        Settings.defaults()
                .entrySet()
                .forEach(key -> defaults.put(key.getKey(), key.getValue().unwrapped()));
        assertThat(documented).containsExactlyInAnyOrderEntriesOf(defaults);
    }
}
