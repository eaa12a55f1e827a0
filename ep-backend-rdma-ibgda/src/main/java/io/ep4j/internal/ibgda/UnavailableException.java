package io.ep4j.internal.ibgda;

import io.ep4j.SetupException;
import io.ep4j.spi.Availability;

/** Something that IBGDA needs and this process does not have, and how to get it. */
final class UnavailableException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final String reason;
    private final String fix;

    UnavailableException(String reason, String fix) {
        super(reason + "; " + fix);
        this.reason = reason;
        this.fix = fix;
    }

    /** Makes one of a step that all ranks have failed alike. */
    static UnavailableException of(SetupException failure) {
        return new UnavailableException(
                String.valueOf(failure.getMessage()), "NVSHMEM_DEBUG=INFO shows NVSHMEM's side");
    }

    Availability availability() {
        return Availability.no(reason, fix);
    }
}
