package io.ep4j;

import org.jspecify.annotations.Nullable;

/** The base of ep4j's errors. A message names the rank, the cause and the fix. */
public class EpException extends RuntimeException {
    public EpException(String message) {
        super(message);
    }

    public EpException(String message, @Nullable Throwable cause) {
        super(message, cause);
    }
}
