package io.ep4j.internal.cli.common;

import io.ep4j.EpException;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemException;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/** Reports an option or a file that the command cannot use. {@code ep} then exits with {@link ExitStatus#BAD_USAGE}. */
public final class BadInputException extends EpException {
    public BadInputException(String message) {
        super(message);
    }

    public BadInputException(String message, @Nullable Throwable cause) {
        super(message, cause);
    }

    /** Returns the exception for a failed file operation, which {@code verb} names, as in "cannot read". */
    public static BadInputException cannot(String verb, Path file, IOException cause) {
        String reason = cause.getMessage();
        if (cause instanceof NoSuchFileException) {
            reason = "no such file or folder";
        } else if (cause instanceof AccessDeniedException) {
            reason = "permission denied";
        } else if (cause instanceof FileSystemException named && named.getReason() != null) {
            reason = named.getReason();
        }
        return new BadInputException("cannot " + verb + " " + file + ": " + reason, cause);
    }
}
