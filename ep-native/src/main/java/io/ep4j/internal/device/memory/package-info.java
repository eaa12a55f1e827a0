/**
 * Memory that the ranks of one host share, as threads or as processes, on either device. Start at {@link
 * io.ep4j.internal.device.memory.SharedMapping}. This package depends on the SPI and on the package {@code jni}.
 */
@NullMarked
package io.ep4j.internal.device.memory;

import org.jspecify.annotations.NullMarked;
