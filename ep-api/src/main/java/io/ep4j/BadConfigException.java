package io.ep4j;

import java.util.Map;
import org.jspecify.annotations.Nullable;

/** A spec, option or config value that no cluster could accept. */
public final class BadConfigException extends EpException {
    public BadConfigException(String message) {
        super(Code.BAD_CONFIG, Map.of(), message);
    }

    public BadConfigException(String message, @Nullable Throwable cause) {
        super(Code.BAD_CONFIG, message, cause);
    }
}
