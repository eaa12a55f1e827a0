/**
 * Trains a small MoE layer through the public API, and compares its gradients with a reference. Start at {@code
 * TrainingTest}. This package may use the public API and the contract suite's helpers.
 */
@NullMarked
package io.ep4j.internal.contract.training;

import org.jspecify.annotations.NullMarked;
