/**
 * The transport {@code ucx}, for InfiniBand, RoCE and EFA: RDMA writes through the UCX that is installed on the
 * machine. Start at {@link io.ep4j.internal.proxy.ucx.UcxTransport}. Java chooses the {@link
 * io.ep4j.internal.proxy.ucx.UcxSettings settings}, and the C++ in src/main/native tracks the puts in flight. It may
 * depend on the SPI and on the core's loader of native libraries.
 */
@NullMarked
package io.ep4j.internal.proxy.ucx;

import org.jspecify.annotations.NullMarked;
