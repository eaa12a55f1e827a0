/** The {@code cpu} device: each kernel runs on the calling thread. Depends on the SPI, the bindings and shared memory. */
@NullMarked
package io.ep4j.internal.device.cpu;

import org.jspecify.annotations.NullMarked;
