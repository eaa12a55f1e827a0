package io.ep4j;

/**
 * The router's choice for each token. Both tensors are borrowed.
 *
 * @param ids {@code [tokens, topK]}, INT32 or INT64; {@code -1} skips the slot
 * @param weights {@code [tokens, topK]}, FP32
 */
public record Routing(Tensor ids, Tensor weights) {}
