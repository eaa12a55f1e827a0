package io.ep4j;

/** How a rank's received rows are arranged. */
public enum Layout {
    /** One row per (token, rank), ordered by source rank, then source token. Combine sums without weights. */
    TOKEN,
    /** One row per (token, expert), grouped by local expert, then ordered as in {@link #TOKEN}. */
    EXPERT,
    /** The rows of {@link #EXPERT} as {@code [localExperts, ranks × maxDecodeTokens, hidden]}. Low latency only. */
    MASKED
}
