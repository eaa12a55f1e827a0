/**
 * Trains small MoE models through the public API, and compares their gradients with a reference. Start at {@code
 * TrainingTest}, which trains one layer with borrowed batches. {@code ModelTrainingTest} trains three layers with owned
 * batches. This package may use the public API and the contract suite's helpers.
 */
@NullMarked
package io.ep4j.internal.contract.training;

import org.jspecify.annotations.NullMarked;
