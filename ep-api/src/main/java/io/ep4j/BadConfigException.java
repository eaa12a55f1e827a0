package io.ep4j;

import org.jspecify.annotations.Nullable;

/** A spec, option or config value that no cluster could accept. */
public final class BadConfigException extends EpException {
    public BadConfigException(String message) {
        super(message);
    }

    public BadConfigException(String message, @Nullable Throwable cause) {
        super(message, cause);
    }
}
