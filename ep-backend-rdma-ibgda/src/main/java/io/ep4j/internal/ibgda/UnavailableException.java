package io.ep4j.internal.ibgda;

import io.ep4j.SetupException;
import io.ep4j.spi.Availability;

/**
 * Says why IBGDA cannot run in this process, and how to fix that. The backend turns it into an {@link Availability}.
 */
final class UnavailableException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final String reason;
    private final String fix;

    UnavailableException(String reason, String fix) {
        super(reason + "; " + fix);
        this.reason = reason;
        this.fix = fix;
    }

    /** Converts the failure of a set-up step, which is the same on all ranks. */
    static UnavailableException of(SetupException failure) {
        return new UnavailableException(
                String.valueOf(failure.getMessage()), "set NVSHMEM_DEBUG=INFO to see NVSHMEM's own log");
    }

    Availability availability() {
        return Availability.no(reason, fix);
    }
}
