package io.ep4j;

import org.jspecify.annotations.Nullable;

/** The group has ended: a timeout, a lost peer or link, or ranks making different calls. Close it. */
public final class GroupFailedException extends EpException {
    public GroupFailedException(String message) {
        super(message);
    }

    public GroupFailedException(String message, @Nullable Throwable cause) {
        super(message, cause);
    }
}
