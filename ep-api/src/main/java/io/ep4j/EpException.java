package io.ep4j;

import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The base of ep4j's errors. The message names the rank, the cause and the fix, and its words may change between
 * releases. A program should act on the {@link #code()} and the {@link #details()}.
 */
public class EpException extends RuntimeException {
    /**
     * What went wrong. The names, and the keys of each code's details, stay the same in later releases, which may add
     * codes. The details of a rejected call also have the {@code rank} that caused the error.
     */
    public enum Code {
        /** An error that has no code of its own. */
        OTHER,
        /** A {@link BadConfigException}. */
        BAD_CONFIG,
        /** A {@link SetupException}. */
        SETUP_FAILED,
        /** A {@link GroupFailedException}, whose fault says more. */
        GROUP_FAILED,
        /** An argument has the wrong shape, type or device, or the spec does not allow it. */
        BAD_ARGUMENT,
        /** A rank brought {@code tokens} tokens to a call that takes {@code maxTokens}. */
        TOO_MANY_TOKENS,
        /** The {@code id} at top-k {@code position} of a {@code token} is out of range, or no rank has that expert. */
        BAD_EXPERT_ID,
        /** A rank would receive {@code rows} rows, and has room for {@code capacity}. */
        OVER_CAPACITY,
        /** A rank's call differs from rank 0's in its options, layer, types or widths. */
        OPTIONS_DIFFER,
        /** A handle is closed, empty, in use, or not of this rank. */
        INVALID_HANDLE,
        /** A rank passed the handle of another dispatch than rank 0 did. */
        HANDLES_DIFFER,
        /** A combine got outputs of {@code rows} rows for a batch of {@code neededRows}. */
        TOO_FEW_OUTPUTS
    }

    private final Code code;
    private final Map<String, Long> details;

    public EpException(String message) {
        this(Code.OTHER, Map.of(), message);
    }

    public EpException(String message, @Nullable Throwable cause) {
        this(Code.OTHER, message, cause);
    }

    EpException(Code code, Map<String, Long> details, String message) {
        super(message);
        this.code = code;
        this.details = Map.copyOf(details);
    }

    EpException(Code code, String message, @Nullable Throwable cause) {
        super(message, cause);
        this.code = code;
        details = Map.of();
    }

    public Code code() {
        return code;
    }

    /** Returns the error's numbers by name. Each {@link Code} lists its own. */
    public Map<String, Long> details() {
        return details;
    }
}
