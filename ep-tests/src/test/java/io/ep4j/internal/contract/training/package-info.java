/** A small layer that is trained through the facade, and its reference. Start at {@code TrainingTest}. */
@NullMarked
package io.ep4j.internal.contract.training;

import org.jspecify.annotations.NullMarked;
