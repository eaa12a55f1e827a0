package io.ep4j.topology;

import java.util.Locale;

/**
 * Something about a cluster that its operator should know.
 *
 * @param fix what to do about it; empty if nothing needs doing
 */
public record Finding(Severity severity, String message, String fix) {
    /** How much a finding matters. */
    public enum Severity {
        INFO,
        /** A group will run slower than it could, or is at risk. */
        WARNING,
        /** A group will not open. */
        ERROR;

        @Override
        public String toString() {
            return name().toLowerCase(Locale.ROOT);
        }
    }

    public static Finding info(String message, String fix) {
        return new Finding(Severity.INFO, message, fix);
    }

    public static Finding warning(String message, String fix) {
        return new Finding(Severity.WARNING, message, fix);
    }

    public static Finding error(String message, String fix) {
        return new Finding(Severity.ERROR, message, fix);
    }

    @Override
    public String toString() {
        return fix.isEmpty() ? message : message + "; " + fix;
    }
}
