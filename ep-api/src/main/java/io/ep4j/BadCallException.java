package io.ep4j;

/**
 * One call was rejected, because some rank had a bad argument or the batch was over capacity. The group stays usable.
 */
public final class BadCallException extends EpException {
    public BadCallException(String message) {
        super(message);
    }
}
