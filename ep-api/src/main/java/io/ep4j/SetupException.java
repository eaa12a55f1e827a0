package io.ep4j;

import java.util.Map;
import org.jspecify.annotations.Nullable;

/** A group could not open on this cluster. Ranks that reached each other throw the same text. */
public final class SetupException extends EpException {
    public SetupException(String message) {
        super(Code.SETUP_FAILED, Map.of(), message);
    }

    public SetupException(String message, @Nullable Throwable cause) {
        super(Code.SETUP_FAILED, message, cause);
    }
}
