/**
 * The network backend {@code ibgda}: a kernel that drains a rank's outboxes into NVSHMEM's device API. Start at {@link
 * io.ep4j.internal.ibgda.IbgdaBackend}. It knows the GPU through the SPI, and NVSHMEM through its own bindings.
 */
@NullMarked
package io.ep4j.internal.ibgda;

import org.jspecify.annotations.NullMarked;
