/**
 * The {@code cpu} device, which runs each kernel on the calling thread. Start at {@link
 * io.ep4j.internal.device.cpu.CpuProvider}. This package depends on the SPI and on the packages {@code jni} and {@code
 * memory}.
 */
@NullMarked
package io.ep4j.internal.device.cpu;

import org.jspecify.annotations.NullMarked;
