/** Peer memory inside an island: NVLink for GPUs, shared memory for CPU ranks. Depends on the SPI alone. */
@NullMarked
package io.ep4j.internal.nvlink;

import org.jspecify.annotations.NullMarked;
