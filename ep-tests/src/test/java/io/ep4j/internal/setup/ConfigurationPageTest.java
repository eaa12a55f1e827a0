package io.ep4j.internal.setup;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.typesafe.config.ConfigFactory;
import io.ep4j.internal.config.Settings;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;

/** Checks the tables of docs/configuration.md against the {@code reference.conf} of every module. */
class ConfigurationPageTest {
    /** The start of a table row: the key, its default, and the dagger that marks a per-rank key. */
    private static final Pattern ROW = Pattern.compile("(?m)^\\| `([a-z.-]+)` \\| `([^`]+)` \\| (\u2020)?");

    private static List<MatchResult> rows() throws IOException {
        assumeTrue(Files.exists(Path.of("../pom.xml")), "a bundle has no docs");
        return ROW.matcher(Files.readString(Path.of("../docs/configuration.md")))
                .results()
                .toList();
    }

    @Test
    void thePageHasEveryKeyOfEveryModuleWithItsDefault() throws IOException {
        Map<String, Object> documented = new TreeMap<>();
        rows().forEach(row -> documented.put(
                row.group(1), ConfigFactory.parseString("v = " + row.group(2)).getAnyRef("v")));
        Map<String, Object> defaults = new TreeMap<>();
        Settings.defaults()
                .entrySet()
                .forEach(key -> defaults.put(key.getKey(), key.getValue().unwrapped()));
        assertThat(documented).containsExactlyInAnyOrderEntriesOf(defaults);
    }

    @Test
    void theKeysWithoutADaggerAreThoseThatThePreflightCompares() throws IOException {
        assertThat(rows().stream().filter(row -> row.group(3) == null).map(row -> row.group(1)))
                .containsExactlyInAnyOrderElementsOf(
                        Settings.sharedValues(Settings.defaults()).keySet());
    }
}
