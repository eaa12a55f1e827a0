/**
 * The throughput and low-latency protocols, as sequences of kernels, and the memory that they use. Start at {@link
 * io.ep4j.internal.protocol.Schedule} for the sequences and {@link io.ep4j.internal.protocol.Geometry} for the memory.
 * Depends on the SPI and the shared layouts, never on a device or a backend.
 */
@NullMarked
package io.ep4j.internal.protocol;

import org.jspecify.annotations.NullMarked;
