package io.ep4j.internal.config;

import com.typesafe.config.Config;
import com.typesafe.config.ConfigException;
import com.typesafe.config.ConfigFactory;
import com.typesafe.config.ConfigList;
import com.typesafe.config.ConfigValue;
import com.typesafe.config.ConfigValueFactory;
import com.typesafe.config.ConfigValueType;
import io.ep4j.BadConfigException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.regex.Pattern;

/**
 * One config key, whose type is that of its default.
 *
 * @param rules its entry below {@code ep4j-rules}, which may be empty
 */
record ConfigKey(String name, ConfigValue fallback, Config rules) {
    private static final Pattern DURATION =
            Pattern.compile("\\d+ ?(ns|us|ms|s|m|h|(nano|micro|milli)?seconds?|minutes?|hours?)");
    private static final Pattern SIZE = Pattern.compile("\\d+ ?([KMG]i?B?|kB|B)");
    private static final Duration LONGEST = Duration.ofDays(365);

    /** Returns the environment variable that sets this key. */
    String variable() {
        return "EP4J_" + name.toUpperCase(Locale.ROOT).replace('.', '_').replace('-', '_');
    }

    /** Returns the value as text that is the same however it was spelled. */
    String canonical(Config config) {
        if (looksLike(DURATION)) {
            return config.getDuration(name).toNanos() / 1e6 + " ms";
        }
        return String.valueOf(looksLike(SIZE) ? config.getBytes(name) : config.getAnyRef(name));
    }

    /** Reads a value from the environment or code, where quotes and a list's brackets may be left out. */
    ConfigValue parse(String text, String source) {
        String value = text.strip();
        boolean list = fallback.valueType() == ConfigValueType.LIST;
        if (value.startsWith("\"") || (list && value.startsWith("["))) {
            try {
                return ConfigFactory.parseString("value = " + value).resolve().getValue("value");
            } catch (ConfigException e) {
                throw refuse(value, source, "close its quotes and brackets, and quote items that hold : = or *");
            }
        }
        if (list) {
            return ConfigValueFactory.fromIterable(value.isEmpty() ? List.of() : Arrays.asList(value.split("[,\\s]+")));
        }
        return ConfigValueFactory.fromAnyRef(value);
    }

    /** Returns the value in the key's own type, or throws. */
    ConfigValue check(ConfigValue value, String source) {
        try {
            return ConfigValueFactory.fromAnyRef(typed(value), source);
        } catch (IllegalArgumentException | ConfigException e) {
            throw refuse(String.valueOf(value.unwrapped()), source, "set it to " + wanted());
        }
    }

    private Object typed(ConfigValue value) {
        Config holder = value.atKey("value");
        return switch (fallback.valueType()) {
            case BOOLEAN -> holder.getBoolean("value");
            case LIST -> holder.getList("value").stream().map(this::item).toList();
            case NUMBER -> fallback.unwrapped() instanceof Double ? holder.getDouble("value") : integer(value);
            default -> {
                String text = text(value);
                if (looksLike(DURATION)) {
                    Duration duration = holder.getDuration("value");
                    // HOCON reads a bare number as milliseconds, which is seldom what was meant.
                    require(Character.isLetter(text.charAt(text.length() - 1)) || duration.isZero());
                    require(!duration.isNegative() && duration.compareTo(LONGEST) <= 0);
                    require(!duration.isZero() || !name.endsWith("timeout"));
                } else if (looksLike(SIZE)) {
                    require(holder.getBytes("value") >= 0);
                }
                yield text;
            }
        };
    }

    private Object item(ConfigValue value) {
        return switch (itemType()) {
            case "integer" -> integer(value);
            case "integers" -> {
                require(value instanceof ConfigList);
                yield ((ConfigList) value).stream().map(this::integer).toList();
            }
            default -> text(value);
        };
    }

    private Object integer(ConfigValue value) {
        long number = Long.parseLong(value.atKey("value").getString("value").strip());
        require(number >= least() && number <= most());
        return number;
    }

    private String text(ConfigValue value) {
        String text = value.atKey("value").getString("value");
        require(!rules.hasPath("one-of") || rules.getStringList("one-of").contains(text));
        require(!rules.hasPath("matches") || text.matches(rules.getString("matches")));
        return text;
    }

    private String wanted() {
        String range = most() == Integer.MAX_VALUE ? "of at least " + least() : "from " + least() + " to " + most();
        if (fallback.valueType() == ConfigValueType.LIST) {
            return switch (itemType()) {
                case "integer" -> "a list of whole numbers " + range + ", such as [3, 2, 1]";
                case "integers" -> "lists of whole numbers, such as [[0, 1], [2, 3]]";
                default -> "a list, such as [\"" + (rules.hasPath("like") ? rules.getString("like") : "a") + "\"]";
            };
        }
        if (fallback.valueType() == ConfigValueType.BOOLEAN) {
            return "true or false";
        }
        if (fallback.valueType() == ConfigValueType.NUMBER) {
            return fallback.unwrapped() instanceof Double ? "a number" : "a whole number " + range;
        }
        if (rules.hasPath("one-of")) {
            return "one of " + String.join(", ", rules.getStringList("one-of"));
        }
        if (looksLike(DURATION)) {
            return "a positive duration with its unit, such as 30s or 500ms";
        }
        return looksLike(SIZE) ? "a size, such as 64MiB" : "a single word or quoted text";
    }

    private String itemType() {
        return rules.hasPath("of") ? rules.getString("of") : "text";
    }

    private long least() {
        if (rules.hasPath("min")) {
            return rules.getLong("min");
        }
        return fallback.unwrapped() instanceof Number number ? Math.min(0, number.longValue()) : 0;
    }

    private long most() {
        return rules.hasPath("max") ? rules.getLong("max") : Integer.MAX_VALUE;
    }

    private boolean looksLike(Pattern pattern) {
        return fallback.unwrapped() instanceof String text
                && !text.isEmpty()
                && Character.isDigit(text.charAt(0))
                && pattern.matcher(text).matches();
    }

    private BadConfigException refuse(String value, String source, String fix) {
        String shown = name.equals("secret") ? "malformed" : "'" + value + "'";
        return new BadConfigException(source + ": " + name + " is " + shown + "; " + fix);
    }

    private static void require(boolean holds) {
        if (!holds) {
            throw new IllegalArgumentException();
        }
    }
}
