/**
 * Keeps memory that ep4j owns from being freed under a call that was given it. It depends on the facade's tensors
 * alone.
 */
@NullMarked
package io.ep4j.internal.lifetime;

import org.jspecify.annotations.NullMarked;
