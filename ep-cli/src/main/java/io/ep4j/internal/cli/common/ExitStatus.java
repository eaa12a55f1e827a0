package io.ep4j.internal.cli.common;

/** The exit statuses of {@code ep}. */
public final class ExitStatus {
    /** The command did its job. */
    public static final int DONE = 0;

    /** The run failed. */
    public static final int FAILED = 1;

    /** The usage, the input or the config is wrong. */
    public static final int BAD_USAGE = 2;

    private ExitStatus() {}
}
