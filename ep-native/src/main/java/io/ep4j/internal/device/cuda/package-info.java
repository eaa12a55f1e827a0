/**
 * The {@code cuda} device, which needs only NVIDIA's driver at run time. Start at {@link
 * io.ep4j.internal.device.cuda.CudaProvider}. This package depends on the SPI and on the packages {@code jni} and
 * {@code memory}.
 */
@NullMarked
package io.ep4j.internal.device.cuda;

import org.jspecify.annotations.NullMarked;
