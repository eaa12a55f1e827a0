package io.ep4j.internal.config;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigException;
import com.typesafe.config.ConfigFactory;
import com.typesafe.config.ConfigObject;
import com.typesafe.config.ConfigResolveOptions;
import com.typesafe.config.ConfigValue;
import io.ep4j.BadConfigException;
import io.ep4j.GroupOptions;
import io.ep4j.internal.text.Format;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** Builds a group's config from its layers. Later ones win: defaults, profile, file, environment, code. */
public final class Settings {
    /** The profiles in this jar. Another jar may add {@code ep4j/profiles/NAME.conf}. */
    public static final List<String> PROFILES =
            List.of("ib-8gpu", "roce-8gpu", "one-gpu", "pcie", "aws-efa", "gb200", "cpu");

    private static final String PREFIX = "ep4j";
    private static final Config REFERENCE = ConfigFactory.parseResources(
                    Settings.class.getClassLoader(), "reference.conf")
            .resolve(ConfigResolveOptions.defaults().setAllowUnresolved(true));

    /** Variables that are no keys: the two lower layers, the scripts' own, and a Kubernetes service's links. */
    private static final Pattern NOT_A_KEY = Pattern.compile("EP4J_(PROFILE|CONFIG|(BUILD|JAVA|TEST)(_.*)?"
            + "|(.*_)?(SERVICE_HOST|SERVICE_PORT.*|PORT_\\d+_(TCP|UDP).*))");

    private static final Map<String, ConfigKey> KEYS = readKeys();
    private static final Map<String, ConfigKey> VARIABLES = KEYS.values().stream()
            .collect(Collectors.toMap(ConfigKey::variable, configKey -> configKey, (first, second) -> first));

    private Config config = defaults();

    /** Whether to pass over what is bad. */
    private final boolean lenient;

    private Settings(boolean lenient) {
        this.lenient = lenient;
    }

    private static Map<String, ConfigKey> readKeys() {
        Map<String, ConfigKey> keys = new TreeMap<>();
        Config rules = REFERENCE.getConfig("ep4j-rules");
        for (Map.Entry<String, ConfigValue> entry : defaults().entrySet()) {
            String name = entry.getKey();
            Config own = rules.hasPath(name) ? rules.getConfig(name) : ConfigFactory.empty();
            keys.put(name, new ConfigKey(name, entry.getValue(), own));
        }
        return keys;
    }

    /** Returns the defaults of every jar on the class path, below {@code ep4j}. */
    public static Config defaults() {
        return REFERENCE.getConfig(PREFIX);
    }

    /**
     * Returns the checked config, below {@code ep4j}.
     *
     * @throws BadConfigException for an unknown key or a bad value, naming its source
     */
    public static Config load(GroupOptions options) {
        return load(options, System.getenv());
    }

    /** Does {@link #load(GroupOptions)} with these environment variables. */
    public static Config load(GroupOptions options, Map<String, String> environment) {
        return load(new Settings(false), options, environment);
    }

    /** Returns the config that the good layers and keys make, for a rank to find its job and report the bad ones. */
    public static Config loadIgnoringErrors(GroupOptions options, Map<String, String> environment) {
        return load(new Settings(true), options, environment);
    }

    private static Config load(Settings settings, GroupOptions options, Map<String, String> environment) {
        String profile = options.profile() != null ? options.profile() : environment.getOrDefault("EP4J_PROFILE", "");
        if (!profile.isBlank()) {
            settings.attempt(() -> settings.addProfile(profile.strip()));
        }
        String named = environment.getOrDefault("EP4J_CONFIG", "").strip();
        Path file = options.configFile() != null || named.isEmpty() ? options.configFile() : Path.of(named);
        if (file != null) {
            settings.attempt(() -> settings.addFile(file, environment));
        }
        settings.addEnvironment(environment);
        new TreeMap<>(options.settings())
                .forEach((name, text) -> settings.attempt(() -> {
                    String source = "set in code or by an option";
                    ConfigKey configKey = settings.key(name.strip().replaceFirst("^ep4j\\.", ""), source);
                    settings.set(configKey, configKey.parse(text, source), source);
                }));
        return settings.config;
    }

    private void attempt(Runnable step) {
        try {
            step.run();
        } catch (BadConfigException e) {
            if (!lenient) {
                throw e;
            }
        }
    }

    /** Returns the keys that all ranks of a group must agree on, with their values. */
    public static Map<String, String> sharedValues(Config config) {
        Map<String, String> shared = new TreeMap<>();
        for (ConfigKey configKey : KEYS.values()) {
            if (!configKey.rules().hasPath("per-rank")) {
                shared.put(configKey.name(), configKey.canonical(config));
            }
        }
        return shared;
    }

    /** Returns where a key of a loaded config got its value, for messages. */
    public static String source(Config config, String key) {
        return config.getValue(key).origin().description();
    }

    private void addProfile(String name) {
        Config profile =
                ConfigFactory.parseResources(Settings.class.getClassLoader(), "ep4j/profiles/" + name + ".conf");
        if (profile.isEmpty()) {
            throw new BadConfigException("there is no profile '" + name + "'; the nearest is '"
                    + Format.nearest(name, PROFILES) + "', of " + String.join(", ", PROFILES));
        }
        add(profile.resolve(), "profile " + name);
    }

    private void addFile(Path file, Map<String, String> environment) {
        Config parsed;
        try {
            parsed = new FileIncluder(file, 0)
                    .parse()
                    .toConfig()
                    .resolve(ConfigResolveOptions.noSystem().appendResolver(new EnvironmentResolver(environment)));
        } catch (ConfigException e) {
            throw new BadConfigException(Format.messageOf(e), e);
        }
        if (!(parsed.root().get(PREFIX) instanceof ConfigObject ours)) {
            add(parsed, file.toString());
            return;
        }
        // The rest of such a file is the application's, but a key of ours out there was surely meant for us.
        for (Map.Entry<String, ConfigValue> entry : parsed.withoutPath(PREFIX).entrySet()) {
            if (KEYS.containsKey(entry.getKey())) {
                throw new BadConfigException(place(entry.getValue(), file.toString()) + ": " + entry.getKey()
                        + " stands outside the file's ep4j block; move it inside");
            }
        }
        add(ours.toConfig(), file.toString());
    }

    private void addEnvironment(Map<String, String> environment) {
        environment.keySet().stream()
                .filter(name -> name.startsWith("EP4J_"))
                .sorted()
                .forEach(variable -> attempt(() -> {
                    String text = environment.getOrDefault(variable, "");
                    String source = "environment variable " + variable;
                    ConfigKey configKey = VARIABLES.get(variable);
                    if (text.isBlank() || text.startsWith("tcp://")) {
                        return;
                    }
                    if (configKey != null) {
                        set(configKey, configKey.parse(text, source), source);
                    } else if (!NOT_A_KEY.matcher(variable).matches()) {
                        throw new BadConfigException(source + " names no key; the nearest valid one is "
                                + Format.nearest(variable, VARIABLES.keySet()));
                    }
                }));
    }

    private void add(Config layer, String name) {
        Map<String, ConfigValue> sorted = new TreeMap<>();
        layer.entrySet().forEach(entry -> sorted.put(entry.getKey(), entry.getValue()));
        sorted.forEach((path, value) -> {
            String source = name.startsWith("profile ") ? name : place(value, name);
            attempt(() -> set(key(path, source), value, source));
        });
    }

    private static String place(ConfigValue value, String file) {
        int line = value.origin().lineNumber();
        return line < 0 ? file : value.origin().description().replaceFirst(": [\\d-]+$", "") + " line " + line;
    }

    private ConfigKey key(String name, String source) {
        ConfigKey configKey = KEYS.get(name);
        if (configKey == null) {
            throw new BadConfigException(source + ": unknown key '" + name + "'; the nearest valid key is '"
                    + Format.nearest(name, KEYS.keySet()) + "'");
        }
        return configKey;
    }

    private void set(ConfigKey configKey, ConfigValue value, String source) {
        config = config.withValue(configKey.name(), configKey.check(value, source));
    }
}
