package io.ep4j.internal.abi;

/** The steps of dispatch and combine. In each, all waits for peers come before all signals to them. */
public enum Phase {
    /** Gives each token its place among the rank's own, and announces the counts to every rank. */
    ROUTE(Kernel.DISPATCH, true),
    /** Waits for every rank's counts, judges the call, and works out where each source's rows start. */
    COMPUTE_OFFSETS(Kernel.DISPATCH, false),
    /** Reads each token of a chunk once, casts it if asked, and stores it in final rows or packs it as a record. */
    SCATTER(Kernel.DISPATCH, true),
    /** Waits for a chunk of records and stores them in final rows. */
    FORWARD(Kernel.DISPATCH, false),
    /** Waits for the last rows, copies a token's row to its further experts on this rank, and writes padding. */
    EXPAND(Kernel.DISPATCH, false),
    /** Copies the caller's own output tensor into the window. */
    COPY_OUTPUTS(Kernel.COMBINE, false),
    /** Sums, in place, the outputs of a token's experts on this rank, and announces the combine to every rank. */
    LOCAL_REDUCE(Kernel.COMBINE, true),
    /** Sums the outputs for a chunk of forwarded records, and sends them back. */
    GATEWAY_REDUCE(Kernel.COMBINE, true),
    /** Waits for the outputs for a chunk of this rank's tokens, and sums them into the result. */
    FINAL_REDUCE(Kernel.COMBINE, false);

    private final Kernel kernel;
    private final boolean postsPuts;

    Phase(Kernel kernel, boolean postsPuts) {
        this.kernel = kernel;
        this.postsPuts = postsPuts;
    }

    /** Returns the kernel that runs it. */
    public Kernel kernel() {
        return kernel;
    }

    /** Returns whether it posts puts to the outbox, in a group that has a network. */
    public boolean postsPuts() {
        return postsPuts;
    }
}
