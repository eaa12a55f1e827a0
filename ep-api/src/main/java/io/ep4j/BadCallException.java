package io.ep4j;

import java.util.Map;

/**
 * One call was rejected, because some rank had a bad argument or the batch was over capacity. The group stays usable.
 */
public final class BadCallException extends EpException {
    public BadCallException(String message) {
        this(Code.BAD_ARGUMENT, Map.of(), message);
    }

    public BadCallException(Code code, Map<String, Long> details, String message) {
        super(code, details, message);
    }
}
