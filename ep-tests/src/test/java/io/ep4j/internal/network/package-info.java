/**
 * Tests of the network between islands, on networks that the tests build themselves: network namespaces, a VM with
 * RDMA, and transports and backends from outside ep4j. Start at {@link io.ep4j.internal.network.LinkCheckTest}. These
 * tests may use every module.
 */
@NullMarked
package io.ep4j.internal.network;

import org.jspecify.annotations.NullMarked;
