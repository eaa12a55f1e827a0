/** The {@code cuda} device, on the driver alone. Start at {@link io.ep4j.internal.device.cuda.CudaProvider}. */
@NullMarked
package io.ep4j.internal.device.cuda;

import org.jspecify.annotations.NullMarked;
