package io.ep4j.spi;

/** The steps that protocols are made of. In each, all waits for peers come before all signals to them. */
public enum Kernel {
    /** Gives each token its place among the rank's own, and announces the counts to every rank. */
    ROUTE,
    /** Waits for every rank's counts, judges the call, and works out where each source's rows start. */
    PLACE,
    /** Reads each token of a chunk once, casts it if asked, and stores it in final rows or packs it as a record. */
    SCATTER,
    /** Waits for a chunk of records and stores them in final rows. */
    FORWARD,
    /** Waits for the last rows, copies a token's row to its further experts on this rank, and writes padding. */
    SETTLE,
    /** Copies the caller's own output tensor into the window. */
    STAGE,
    /** Sums, in place, the outputs of a token's experts on this rank, and announces the combine to every rank. */
    FOLD,
    /** Sums the outputs for a chunk of forwarded records, and sends them back. */
    REPLY,
    /** Waits for the outputs for a chunk of this rank's tokens, and sums them into the result. */
    REDUCE,
    /** One round of a collective. It alone may signal and then wait. */
    EXCHANGE,
    /** A channel's put, signal or both. */
    CHANNEL_SEND,
    /** A channel's await or flush. */
    CHANNEL_WAIT
}
