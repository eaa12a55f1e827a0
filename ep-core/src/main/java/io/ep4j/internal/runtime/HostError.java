package io.ep4j.internal.runtime;

import io.ep4j.internal.abi.ErrorCode;
import io.ep4j.internal.abi.ErrorField;
import org.jspecify.annotations.Nullable;

/**
 * Why the host rejects a call. The call's kernels send the error to every rank in place of rows.
 *
 * @param code one of the codes that have a text, which also says what the two values mean
 * @param text the cause and the fix
 */
public record HostError(ErrorCode code, String text, long first, long second) {
    /** Returns the error for a bad argument, or null if there is no text. */
    public static @Nullable HostError ofArgument(@Nullable String text) {
        return text == null ? null : new HostError(ErrorCode.BAD_ARGUMENT, text, 0, 0);
    }

    /** Returns the error for a handle that cannot be used, or null if there is no text. */
    public static @Nullable HostError ofHandle(@Nullable String text) {
        return text == null ? null : new HostError(ErrorCode.BAD_HANDLE, text, 0, 0);
    }

    /** Returns as much of the text as an error report can carry to the other ranks. */
    String sentText() {
        return text.substring(0, Math.min(text.length(), ErrorField.TEXT_BYTES - 1));
    }
}
