package io.ep4j;

/** The order in which combine adds a token's partial sums and biases. Only the rounding of the result depends on it. */
public enum SumOrder {
    /** Adds each rank's or island's sum at the token's first choice there, and then the biases. */
    FIRST_CHOICE,
    /**
     * Starts from the biases, and adds each rank's or island's sum at the token's last choice there. In the throughput
     * protocol with several islands, the sum of the token's own island is rounded like those of the other islands.
     * These are the bits of DeepEP's {@code ElasticBuffer}. A bias may not be the result itself.
     */
    LAST_CHOICE
}
