/**
 * Examines this host and this process: RDMA ports, PCIe distances, addresses, free memory, and the providers on the
 * class path. The results are the values of the {@code cluster} package. Start at {@link
 * io.ep4j.internal.discovery.Environment}. This package depends only on {@code cluster} and on ep-api.
 */
@NullMarked
package io.ep4j.internal.discovery;

import org.jspecify.annotations.NullMarked;
