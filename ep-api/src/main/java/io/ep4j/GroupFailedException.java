package io.ep4j;

import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * The group has ended, because of a timeout, a lost peer or link, or ranks that made different calls. Shrink the group,
 * or close it.
 */
public final class GroupFailedException extends EpException {
    private final transient @Nullable Fault fault;

    public GroupFailedException(String message) {
        this(message, null, null);
    }

    public GroupFailedException(String message, @Nullable Throwable cause) {
        this(message, cause, null);
    }

    public GroupFailedException(String message, @Nullable Throwable cause, @Nullable Fault fault) {
        super(Code.GROUP_FAILED, message, cause);
        this.fault = fault;
    }

    /**
     * Returns the fault, which names the ranks that caused it. There is no fault if the cause is local to this rank,
     * such as a close from another thread.
     */
    public Optional<Fault> fault() {
        return Optional.ofNullable(fault);
    }
}
