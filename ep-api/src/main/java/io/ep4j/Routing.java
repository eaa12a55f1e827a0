package io.ep4j;

import org.jspecify.annotations.Nullable;

/**
 * The router's choice for each token. Both tensors are borrowed.
 *
 * @param ids {@code [tokens, topK]}, INT32 or INT64; {@code -1} skips the slot
 * @param weights {@code [tokens, topK]}, FP32
 * @param handle where dispatch keeps the routing for a backward pass, replacing what was there; or null
 */
public record Routing(Tensor ids, Tensor weights, @Nullable RoutingHandle handle) {
    public Routing(Tensor ids, Tensor weights) {
        this(ids, weights, null);
    }

    /** Returns this routing, to be kept in a handle. */
    public Routing keptIn(RoutingHandle value) {
        return new Routing(ids, weights, value);
    }
}
