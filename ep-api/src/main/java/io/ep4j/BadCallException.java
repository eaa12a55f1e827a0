package io.ep4j;

/** One call was refused, for a bad argument on some rank or a batch over capacity. The group stays usable. */
public final class BadCallException extends EpException {
    public BadCallException(String message) {
        super(message);
    }
}
