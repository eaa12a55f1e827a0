package io.ep4j.internal.cli.reference;

import io.ep4j.EpException;

/** Reports that a result of the library differs from the reference. */
public final class MismatchException extends EpException {
    public MismatchException(String message) {
        super(message);
    }

    public MismatchException(int rank, String what, Object actual, Object expected) {
        super("rank " + rank + ": " + what + " is " + actual + ", but the reference has " + expected);
    }
}
