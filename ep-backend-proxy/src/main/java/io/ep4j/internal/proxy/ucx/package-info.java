/**
 * The transport {@code ucx}, for InfiniBand, RoCE and EFA: RDMA writes through the machine's own UCX. Java chooses the
 * {@link io.ep4j.internal.proxy.ucx.UcxSettings settings}; the code in src/main/native keeps the puts in flight.
 */
@NullMarked
package io.ep4j.internal.proxy.ucx;

import org.jspecify.annotations.NullMarked;
