/**
 * Where everything lies in a rank's memory, and how large it is. These are pure functions of the spec, the path and the
 * islands, so every rank computes the same offsets and {@link io.ep4j.Sizing} needs no device. Start at {@link
 * io.ep4j.internal.layout.GroupLayout}. This package depends on the facade's values, the kernels' ABI and the placement
 * arithmetic.
 */
@NullMarked
package io.ep4j.internal.layout;

import org.jspecify.annotations.NullMarked;
